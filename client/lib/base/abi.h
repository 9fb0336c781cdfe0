/* The caller's structs, which may come from an older or a newer gemmd.h, as this build's. */
#ifndef CLIENT_LIB_BASE_ABI_H
#define CLIENT_LIB_BASE_ABI_H

#include "client/lib/base/fail.h"

/* Copy the size-prefixed struct GIVEN to the OWN_BYTES at OWN. Fields that GIVEN lacks become zero,
 * as do all if it is NULL. Fields that OWN lacks must be zero. FIELD names GIVEN in ERROR. */
int abi_import(void *own, size_t own_bytes, const void *given, const char *field,
               struct error *error);

#endif
