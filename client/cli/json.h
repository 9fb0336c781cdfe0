/* Replies and tensors as JSON. A function that makes a value returns NULL if memory runs out, and
 * one that takes such a value takes NULL too. */
#ifndef CLIENT_CLI_JSON_H
#define CLIENT_CLI_JSON_H

#include <jansson.h>

#include "client/gemmd.h"
#include "engine/model/tensor.h"

/* Bytes that are not UTF-8 are escaped. */
json_t *json_of_text(const char *text);

json_t *json_of_value(const struct gemmd_value *value);

/* "dtype" and "shape", with "name" and a flat list as "data" where those are not NULL. */
json_t *json_of_tensor(const struct view *view, const char *name, const void *data);

/* The same without data, and with "block" unless BLOCK is zeros. */
json_t *json_of_resident(const struct view *view, const int64_t block[2], const char *name);

/* Set OBJECT's KEY to VALUE, or for a NULL KEY append it. Takes both, and returns OBJECT. */
json_t *json_with(json_t *object, const char *key, json_t *value);

/* Print VALUE as one line of ASCII and free it. Returns an exit status. */
int json_print(json_t *value);

#endif
