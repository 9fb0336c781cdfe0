/* What the reader and the writer of .safetensors share. */
#ifndef CLIENT_CLI_FILES_SAFETENSORS_H
#define CLIENT_CLI_FILES_SAFETENSORS_H

#include "engine/model/dtype.h"

/* The one key of a header that is not a tensor. */
#define SAFETENSORS_METADATA "__metadata__"

/* The format's name for DTYPE, such as "F8_E4M3". */
const char *safetensors_type_name(enum dtype dtype);

#endif
