// The fault handlers behind guard.h.
#include "memory/guard.h"

#include <pthread.h>
#include <signal.h>

// A program that replaces our handler may chain to it, and we then install ourselves in front of the
// program's again. Each installation is a layer with its own entry point and its own predecessor,
// so that the chain never loops.
enum { LAYERS = 8 };

static struct chain {
    int signal;
    unsigned layers;
    struct sigaction previous[LAYERS];
} chains[] = {{.signal = SIGSEGV}, {.signal = SIGBUS}};

static pthread_mutex_t install_mutex = PTHREAD_MUTEX_INITIALIZER;

static void restore_default(int signal) {
    const struct sigaction standard = {.sa_handler = SIG_DFL};
    sigaction(signal, &standard, NULL);
}

static void pass_on(const struct sigaction *previous, int signal, siginfo_t *info, void *context) {
    const bool was_sent = info->si_code <= 0;
    if (previous->sa_handler == SIG_IGN && was_sent) {
        return;
    }
    if (previous->sa_handler == SIG_DFL || previous->sa_handler == SIG_IGN) {
        // A fault happens again on return, and then leaves the core dump that it would have.
        restore_default(signal);
        if (was_sent) {
            (void)raise(signal);
        }
        return;
    }
    if (previous->sa_flags & SA_RESETHAND) {
        restore_default(signal);
    }
    sigset_t blocked = previous->sa_mask;
    if (!(previous->sa_flags & SA_NODEFER)) {
        sigaddset(&blocked, signal);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    if (previous->sa_flags & SA_SIGINFO) {
        previous->sa_sigaction(signal, info, context);
    } else {
        previous->sa_handler(signal);
    }
}

static void on_fault(unsigned layer, int signal, siginfo_t *info, void *context) {
    if (info == NULL || context == NULL) {
        restore_default(signal); // Chained to as a plain handler: nothing says whose fault this is.
    } else if (info->si_code <= 0 || !vw_guard_recover(context)) {
        pass_on(&chains[signal == SIGBUS].previous[layer], signal, info, context);
    }
}

#define ENTRY_POINT(layer)                                                                                             \
    static void on_fault_##layer(int signal, siginfo_t *info, void *context) {                                         \
        on_fault(layer, signal, info, context);                                                                        \
    }
ENTRY_POINT(0)
ENTRY_POINT(1)
ENTRY_POINT(2)
ENTRY_POINT(3)
ENTRY_POINT(4)
ENTRY_POINT(5)
ENTRY_POINT(6)
ENTRY_POINT(7)

static void (*const entry_points[LAYERS])(int, siginfo_t *, void *) = {on_fault_0, on_fault_1, on_fault_2, on_fault_3,
                                                                       on_fault_4, on_fault_5, on_fault_6, on_fault_7};

static void install(struct chain *chain) {
    struct sigaction current;
    if (sigaction(chain->signal, NULL, &current) != 0) {
        return;
    }
    // The program may have put back a layer that it saved before we removed it.
    for (unsigned layer = 0; layer < LAYERS; layer++) {
        if (current.sa_sigaction == entry_points[layer]) {
            chain->layers = layer < chain->layers ? chain->layers : layer + 1;
            return;
        }
    }
    if (chain->layers == LAYERS) {
        return;
    }
    // SA_ONSTACK: Go and Rust need their handler on the alternate stack, and it now runs inside ours.
    const struct sigaction ours = {.sa_sigaction = entry_points[chain->layers],
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART};
    chain->previous[chain->layers++] = current;
    sigaction(chain->signal, &ours, NULL);
}

void vw_guard_install(void) {
    // Never waits: whoever holds the mutex is doing the same.
    if (pthread_mutex_trylock(&install_mutex) == 0) {
        install(&chains[0]);
        install(&chains[1]);
        pthread_mutex_unlock(&install_mutex);
    }
}

static void uninstall(struct chain *chain) {
    struct sigaction current;
    while (chain->layers > 0 && sigaction(chain->signal, NULL, &current) == 0 &&
           current.sa_sigaction == entry_points[chain->layers - 1]) {
        sigaction(chain->signal, &chain->previous[--chain->layers], NULL);
    }
}

void vw_guard_uninstall(void) {
    uninstall(&chains[0]);
    uninstall(&chains[1]);
}
