/* A thread for the slow calls that the engine's users must not wait for. */
#ifndef ENGINE_RUNTIME_HOUSEKEEPER_H
#define ENGINE_RUNTIME_HOUSEKEEPER_H

#include <sys/queue.h>

struct housekeeper;

struct chore {
    void (*run)(void *subject); /* may free the chore */
    void *subject;
    STAILQ_ENTRY(chore) link;
};

/* NULL if there is no memory or no thread. */
struct housekeeper *housekeeper_new(void);

/* Finish every chore and join the thread. */
void housekeeper_free(struct housekeeper *housekeeper);

/* Have RUN(SUBJECT) called after all earlier chores. CHORE is the caller's storage, in use until
 * then. Any thread. */
void housekeeper_post(struct housekeeper *housekeeper, struct chore *chore,
                      void (*run)(void *subject), void *subject);

#endif
