/* A lock that is given in order of asking. With a plain mutex, a thread that runs one step after another
 * takes it again before any waiter wakes. */
#pragma once

#include <pthread.h>
#include <stdint.h>

typedef struct Turns {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t next, serving;
} Turns;

static inline void turns_open(Turns *turns) {
    pthread_mutex_init(&turns->mutex, NULL);
    pthread_cond_init(&turns->changed, NULL);
}

static inline void turns_close(Turns *turns) {
    pthread_cond_destroy(&turns->changed);
    pthread_mutex_destroy(&turns->mutex);
}

static inline void turns_take(Turns *turns) {
    pthread_mutex_lock(&turns->mutex);
    for (uint64_t ticket = turns->next++; ticket != turns->serving;)
        pthread_cond_wait(&turns->changed, &turns->mutex);
    pthread_mutex_unlock(&turns->mutex);
}

static inline void turns_pass(Turns *turns) {
    pthread_mutex_lock(&turns->mutex);
    turns->serving++;
    pthread_cond_broadcast(&turns->changed);
    pthread_mutex_unlock(&turns->mutex);
}
