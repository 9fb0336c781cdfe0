/* The library's errors are the model's, with the further codes of enum gemmd_code. */
#ifndef CLIENT_LIB_BASE_FAIL_H
#define CLIENT_LIB_BASE_FAIL_H

#include "client/gemmd.h"
#include "engine/base/error.h"

/* FAIL(error, code, field, format, ...) fills ERROR, and has the value CODE. */
#define FAIL(error, code, ...) (error_set(error, (enum status)(code), __VA_ARGS__), (int)(code))

#define NO_MEMORY_TEXT "the client is out of memory"
#define FAIL_NO_MEMORY(error) FAIL(error, GEMMD_ENO_MEMORY, NULL, NO_MEMORY_TEXT)
/* The request may have run, which GEMMD_ENO_MEMORY would deny. The connection must be closed. */
#define FAIL_REPLY_LOST(error)                                                                     \
    FAIL(error, GEMMD_EDISCONNECTED, NULL, "the client has no memory for a reply")

#endif
