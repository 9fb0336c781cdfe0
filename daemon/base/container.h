/* From a callback's argument back to the struct that embeds it. */
#ifndef DAEMON_BASE_CONTAINER_H
#define DAEMON_BASE_CONTAINER_H

#include <stddef.h>

#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#endif
