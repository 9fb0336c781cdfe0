#include "client/cli/files/output.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "client/cli/files/stored.h"
#include "engine/base/arith.h"

#define MAX_LINKS 40 /* as in Linux */

static const int signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE, SIGALRM,
                              SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ, SIGBUS};
static struct sigaction displaced[COUNT_OF(signals)];
static char temporary[PATH_MAX];

static void restore_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &displaced[i], NULL);
}

static void on_signal(int number)
{
    unlink(temporary);
    restore_signals();
    (void)raise(number);
}

/* Create the file that TEMPORARY is a template for, such that no signal can leave it behind. */
static int create_temporary(void)
{
    struct sigaction action = {.sa_handler = on_signal};
    sigset_t before;
    sigfillset(&action.sa_mask);
    sigprocmask(SIG_BLOCK, &action.sa_mask, &before);
    const int fd = mkostemp(temporary, O_CLOEXEC);
    for (size_t i = 0; fd >= 0 && i < COUNT_OF(signals); i++) {
        sigaction(signals[i], NULL, &displaced[i]);
        if (displaced[i].sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return fd;
}

/* Write the path of NAME, as seen from the folder of PATH, to the PATH_MAX bytes at OUT. */
static bool beside(char *out, const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');
    const size_t folder = slash && name[0] != '/' ? (size_t)(slash + 1 - path) : 0;
    if (folder + strlen(name) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    memmove(out, path, folder);
    memcpy(out + folder, name, strlen(name) + 1);
    return true;
}

/* Follow the links at PATH, whose last may dangle. One in /proc, where /dev/stdout leads, stands
 * for an open descriptor and not for a name: that empties PATH. */
static bool follow_links(char *path)
{
    for (int links = 0; links < MAX_LINKS; links++) {
        char link[PATH_MAX], folder[PATH_MAX];
        const ssize_t length = readlink(path, link, sizeof link - 1);
        if (length < 0)
            return true;
        link[length] = '\0';
        struct statfs system;
        if (beside(folder, path, ".") && statfs(folder, &system) == 0 &&
            system.f_type == PROC_SUPER_MAGIC) {
            path[0] = '\0';
            return true;
        }
        if (!beside(path, path, link))
            return false;
    }
    errno = ELOOP;
    return false;
}

static void inherit(int fd, const struct stat *old)
{
    const mode_t mask = umask(0);
    umask(mask);
    /* Only root may keep the owner, and some file systems have neither owners nor modes. */
    if (old && fchown(fd, old->st_uid, old->st_gid) != 0)
        (void)!fchown(fd, (uid_t)-1, old->st_gid);
    fchmod(fd, old ? old->st_mode & 0777 : 0666 & ~mask);
}

static bool is_standard_output(const struct stat *info)
{
    struct stat out;
    return fstat(STDOUT_FILENO, &out) == 0 && out.st_dev == info->st_dev &&
           out.st_ino == info->st_ino;
}

static int open_descriptor(struct output *output, const char *path)
{
    if (strcmp(path, "-") == 0)
        return dup(STDOUT_FILENO);
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if (!beside(output->target, "", path) || !follow_links(output->target))
        return -1;
    if (!output->target[0] || (exists && !S_ISREG(old.st_mode))) {
        output->target[0] = '\0';
        if (exists && is_standard_output(&old))
            return dup(STDOUT_FILENO);
        return open(path, O_WRONLY | O_CLOEXEC | (exists && S_ISREG(old.st_mode) ? O_APPEND : 0));
    }
    /* A rename would replace even a read-only file. */
    if ((exists && access(path, W_OK) != 0) ||
        !beside(temporary, output->target, ".gemmctl-XXXXXX"))
        return -1;
    const int fd = create_temporary();
    if (fd >= 0)
        inherit(fd, exists ? &old : NULL);
    return fd;
}

/* Rename or remove the temporary file, if there is one. */
static enum status settle(const struct output *output, enum status status, struct error *error)
{
    if (!output->target[0])
        return status;
    if (!status && rename(temporary, output->target) != 0)
        status = system_failure(error, "replace the file");
    if (status)
        unlink(temporary);
    restore_signals();
    return status;
}

enum status output_open(struct output *output, const char *path, struct error *error)
{
    output->target[0] = '\0';
    (void)fflush(stdout);
    const int fd = open_descriptor(output, path);
    if (fd < 0)
        return system_failure(error, "write");
    output->stream = fdopen(fd, "w");
    if (output->stream)
        return STATUS_OK;
    const enum status status = system_failure(error, "write");
    close(fd);
    return settle(output, status, error);
}

enum status output_close(struct output *output, enum status status, struct error *error)
{
    if (!status && (ferror(output->stream) || fflush(output->stream) != 0))
        status = system_failure(error, "write");
    if (fclose(output->stream) != 0 && !status)
        status = system_failure(error, "write");
    return settle(output, status, error);
}
