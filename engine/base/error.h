/* Why a request failed: the protocol's code, the field at fault and a message for people. */
#ifndef ENGINE_BASE_ERROR_H
#define ENGINE_BASE_ERROR_H

#include "engine/base/portable.h"

BEGIN_C_DECLS

enum status {
    STATUS_OK,
    STATUS_INVALID,
    STATUS_UNSUPPORTED,
    STATUS_NOT_FOUND,
    STATUS_TOO_LARGE,
    STATUS_NO_MEMORY,
    STATUS_BUSY,
    STATUS_DEADLINE,
    STATUS_UNAUTHENTICATED,
    STATUS_DEVICE_LOST,
    STATUS_INTERNAL,
    STATUS_CONFLICT,
    STATUS_CANCELLED,
    STATUS_COUNT
};

struct error {
    enum status status;
    char field[64]; /* such as "b.shape"; empty when no one field is at fault */
    char message[256];
};

/* The code as the wire spells it, such as "too_large". */
const char *status_name(enum status status);

/* Fill ERROR and return STATUS. FIELD may be NULL. Text that does not fit is cut between UTF-8
 * characters. */
enum status error_set(struct error *error, enum status status, const char *field,
                      const char *format, ...) __attribute__((format(printf, 4, 5)));

END_C_DECLS

#endif
