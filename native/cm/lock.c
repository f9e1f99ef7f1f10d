#include <pthread.h>

#include "cm/cm.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;
static int holder_cancel_state;

void cm_lock(void) {
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_mutex_lock(&mutex);
    holder_cancel_state = state;
}

void cm_unlock(void) {
    const int state = holder_cancel_state;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(state, NULL);
}

// The forking thread holds the lock, but the condition may list waiters that the child lacks.
void cm_lock_reset_in_child(void) {
    pthread_cond_init(&acknowledged, NULL);
    cm_unlock();
}

void cm_wait_for_acknowledgement(void) {
    const int state = holder_cancel_state;
    pthread_cond_wait(&acknowledged, &mutex);
    holder_cancel_state = state;
}

void cm_announce_acknowledgement(void) {
    pthread_cond_broadcast(&acknowledged);
}
