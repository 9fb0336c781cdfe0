/* Hiding an attempt to use the daemon from the calling thread. The program sees nothing of it in
 * errno or the floating-point flags, and cannot cancel a thread that holds the session. */
#ifndef CLIENT_BLAS_OFFLOAD_SHIELD_H
#define CLIENT_BLAS_OFFLOAD_SHIELD_H

#include <errno.h>
#include <fenv.h>
#include <pthread.h>

struct shield {
    int saved_errno, cancel_state;
    fenv_t environment;
};

static inline void shield_raise(struct shield *shield)
{
    shield->saved_errno = errno;
    (void)feholdexcept(&shield->environment);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &shield->cancel_state);
}

static inline void shield_lower(const struct shield *shield)
{
    pthread_setcancelstate(shield->cancel_state, NULL);
    (void)fesetenv(&shield->environment);
    errno = shield->saved_errno;
}

#endif
