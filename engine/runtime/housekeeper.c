#include "engine/runtime/housekeeper.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

struct housekeeper {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, chore) chores;
    bool stopping;
};

/* Sleep until there is a chore; NULL once it is time to stop. */
static struct chore *next_chore(struct housekeeper *housekeeper)
{
    pthread_mutex_lock(&housekeeper->lock);
    while (STAILQ_EMPTY(&housekeeper->chores) && !housekeeper->stopping)
        pthread_cond_wait(&housekeeper->changed, &housekeeper->lock);
    struct chore *chore = STAILQ_FIRST(&housekeeper->chores);
    if (chore)
        STAILQ_REMOVE_HEAD(&housekeeper->chores, link);
    pthread_mutex_unlock(&housekeeper->lock);
    return chore;
}

static void *keep_house(void *housekeeper)
{
    for (struct chore *chore = next_chore(housekeeper); chore; chore = next_chore(housekeeper))
        chore->run(chore->subject);
    return NULL;
}

struct housekeeper *housekeeper_new(void)
{
    struct housekeeper *housekeeper = calloc(1, sizeof *housekeeper);
    if (!housekeeper)
        return NULL;
    housekeeper->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    housekeeper->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    STAILQ_INIT(&housekeeper->chores);
    if (pthread_create(&housekeeper->thread, NULL, keep_house, housekeeper) != 0) {
        free(housekeeper);
        return NULL;
    }
    return housekeeper;
}

void housekeeper_free(struct housekeeper *housekeeper)
{
    if (!housekeeper)
        return;
    pthread_mutex_lock(&housekeeper->lock);
    housekeeper->stopping = true;
    pthread_cond_signal(&housekeeper->changed);
    pthread_mutex_unlock(&housekeeper->lock);
    pthread_join(housekeeper->thread, NULL);
    free(housekeeper);
}

void housekeeper_post(struct housekeeper *housekeeper, struct chore *chore,
                      void (*run)(void *subject), void *subject)
{
    *chore = (struct chore){.run = run, .subject = subject};
    pthread_mutex_lock(&housekeeper->lock);
    STAILQ_INSERT_TAIL(&housekeeper->chores, chore, link);
    pthread_cond_signal(&housekeeper->changed);
    pthread_mutex_unlock(&housekeeper->lock);
}
