/* A C caller of the embedded kernels, on a thread that Python has never seen. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "fastreg.h"

enum { N = 50, D = 2 };

struct calls {
    fastreg_rls_state_length state_length;
    fastreg_rls_start start;
    fastreg_rls_update update;
    fastreg_rls_predict predict;
    fastreg_rls_coef coef;
    fastreg_least_squares_scratch_length scratch_length;
    fastreg_least_squares least_squares;
    const double *X, *y;
    double *out; /* Both fits' 1 + D coefficients, the last error, and a prediction. */
};

#define EXPECT(call, status) \
    if ((call) != (status)) return (void *)(intptr_t)__LINE__

static void *work(void *argument) {
    const struct calls *f = argument;
    int64_t length = f->state_length(D), room = f->scratch_length(N, D);
    double state[length], scratch[room], *out = f->out;

    EXPECT(f->start(state, length - 1, D, 1.0, 0.0, 1), FASTREG_BAD_ARGUMENT);
    EXPECT(f->start(state, length, D, 1.0, 0.0, 1), FASTREG_OK);
    for (int i = 0; i < N; i++)
        EXPECT(f->update(state, length, f->X + i * D, D, f->y[i], 1.0, out + 6), FASTREG_OK);
    EXPECT(f->update(state, length, f->X, D, NAN, 1.0, NULL), FASTREG_NON_FINITE);
    EXPECT(f->update(state, length, f->X, D + 1, 0.0, 1.0, NULL), FASTREG_BAD_ARGUMENT);
    EXPECT(f->update(state, length, NULL, D, 0.0, 1.0, NULL), FASTREG_BAD_ARGUMENT);
    EXPECT(f->coef(state, length, out, D), FASTREG_OK);
    out[7] = f->predict(state, length, f->X, D);

    EXPECT(f->least_squares(f->X, f->y, N, D, 1, out + 3, scratch, 10), FASTREG_BAD_ARGUMENT);
    EXPECT(f->least_squares(f->X, f->y, N, D, 1, out + 3, scratch, room), FASTREG_OK);
    return NULL;
}

/* Return 0, or the line of the first call that gave the wrong status. */
int run(struct calls *f) {
    pthread_t thread;
    void *line;
    if (pthread_create(&thread, NULL, work, f) || pthread_join(thread, &line)) return -1;
    return (int)(intptr_t)line;
}
