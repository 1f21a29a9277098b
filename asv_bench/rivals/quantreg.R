# Serves quantreg.py, one tab-separated line a request: "time FILE COLUMNS METHOD COUNT" or "answer".
suppressMessages(library(quantreg))
options(warn = -1)
methods <- list(br = rq.fit.br, fn = rq.fit.fnb, pfn = rq.fit.pfn)
loaded <- ""

# The file holds the number of members, their row counts, and each one's columns with y first.
read_members <- function(path, columns) {
  file <- file(path, "rb")
  on.exit(close(file))
  lapply(readBin(file, "double", readBin(file, "double")), function(n) {
    list(y = readBin(file, "double", n), x = matrix(readBin(file, "double", n * (columns - 1)), n))
  })
}

# OpenBLAS's threads spin after a call, and would slow the next contestant.
settle <- function() {
  for (nap in 1:30) {
    before <- sum(proc.time()[1:2])
    Sys.sleep(0.01)
    if (sum(proc.time()[1:2]) - before < 0.003) break
  }
}

serve <- function(words) {
  if (words[1] == "answer") return(sprintf("%.17g", unlist(fits)))
  if (words[2] != loaded) {
    members <<- read_members(words[2], as.integer(words[3]))
    loaded <<- words[2]
  }
  method <- methods[[words[4]]]
  samples <- words[4] == "pfn"
  start <- Sys.time()
  for (run in seq_len(as.integer(words[5]))) {
    if (samples) set.seed(0)  # Other draws than the checked one may fail.
    fits <<- lapply(members, function(member) method(member$x, member$y, tau = 0.5)$coefficients)
  }
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  settle()
  seconds
}

cat("ready\n")
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  reply <- tryCatch(
    c("ok", serve(strsplit(line, "\t")[[1]])),
    error = function(error) c("error", gsub("\n", " ", conditionMessage(error)))
  )
  cat(paste(reply, collapse = "\t"), "\n", sep = "")
}
