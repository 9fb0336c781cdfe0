#include "daemon/state/passed_fds.h"

#include <unistd.h>

void fd_list_close(struct fd_list *fd_list)
{
    if (fd_list->count > 0 && fd_list->fd >= 0)
        close(fd_list->fd);
    fd_list->count = 0;
}

static void move_fd_list(struct fd_list *to, struct fd_list *from)
{
    if (to->count == 0) {
        *to = *from;
        from->count = 0;
    } else if (from->count > 0) {
        to->count = 2;
        fd_list_close(from);
    }
}

void passed_fds_begin_read(struct passed_fds *passed_fds)
{
    move_fd_list(&passed_fds->earlier, &passed_fds->latest);
}

void passed_fds_add(struct passed_fds *passed_fds, int fd)
{
    move_fd_list(&passed_fds->latest, &(struct fd_list){.count = 1, .fd = fd});
}

struct fd_list passed_fds_take(struct passed_fds *passed_fds, bool is_attach)
{
    struct fd_list fd_list = {0};
    move_fd_list(&fd_list, &passed_fds->earlier);
    if (passed_fds->read_is_spent || (is_attach && fd_list.count == 0))
        move_fd_list(&fd_list, &passed_fds->latest);
    return fd_list;
}

void passed_fds_clear(struct passed_fds *passed_fds)
{
    fd_list_close(&passed_fds->earlier);
    fd_list_close(&passed_fds->latest);
}
