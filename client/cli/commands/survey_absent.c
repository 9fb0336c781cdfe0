/* The survey of a build without libnanomsg. */
#include "client/cli/commands/survey.h"

enum status survey_run(const struct url *url, int wait_ms, struct census *census,
                       struct error *error)
{
    (void)url, (void)wait_ms, (void)census;
    return error_set(error, STATUS_UNSUPPORTED, NULL,
                     "that needs libnanomsg, and this gemmctl was built without it");
}
