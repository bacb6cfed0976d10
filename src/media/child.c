#include "media/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/size.h"
#include "base/system.h"

enum { MOST_CHILDREN = 2, MOST_DATA_MIB = 2048, COMPLAINT_BYTES = 4096, PIECE_BYTES = 1 << 16 };

typedef struct Running {
    const Child *child;
    pid_t pid;
    int input, output[2], complaints[2];
    Buffer complaint; /* the end of its standard error */
} Running;

static bool open_descriptors(Running *r, Error *error) {
    r->input = memfd_create("weir-media", MFD_CLOEXEC);
    if (r->input < 0 || pipe2(r->output, O_CLOEXEC) != 0 || pipe2(r->complaints, O_CLOEXEC) != 0)
        return fail_errno(error, errno, "cannot start %s", r->child->arguments[0]);
    for (Str rest = r->child->input; rest.size;) {
        ssize_t written = pwrite(r->input, rest.data, rest.size, rest.data - r->child->input.data);
        if (written < 0 && errno != EINTR) return fail_errno(error, errno, "cannot hold a child's input");
        if (written > 0) rest = str_slice(rest, (size_t)written, rest.size);
    }
    return true;
}

/* fork would copy the page tables of a whole model, so the limits are set from outside, while the program is
 * still being loaded. */
static void set_limits(const Running *r) {
    rlim_t seconds = (rlim_t)MAX(r->child->deadline - system_seconds(), 0) + 1;
    const rlim_t limits[][2] = {{RLIMIT_DATA, (rlim_t)MOST_DATA_MIB << 20},
                                {RLIMIT_CPU, seconds * system_cores()}, /* in case this process ends first */
                                {RLIMIT_CORE, 0}};
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        (void)prlimit(r->pid, (int)limits[i][0], &(struct rlimit){limits[i][1], limits[i][1]}, NULL);
}

static bool start(Running *r, Error *error) {
    const Child *c = r->child;
    char *const no_variables[] = {NULL}; /* ours may hold keys */
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0) return fail_memory(error);
    int number = posix_spawn_file_actions_adddup2(&actions, r->input, STDIN_FILENO);
    if (!number) number = posix_spawn_file_actions_adddup2(&actions, r->output[1], STDOUT_FILENO);
    if (!number) number = posix_spawn_file_actions_adddup2(&actions, r->complaints[1], STDERR_FILENO);
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
    if (!number) number = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
    if (!number)
        number =
            posix_spawnp(&r->pid, c->arguments[0], &actions, NULL, (char *const *)c->arguments, no_variables);
    posix_spawn_file_actions_destroy(&actions);
    if (!number) return set_limits(r), true;
    if (number != ENOENT) return fail_errno(error, number, "cannot start %s", c->arguments[0]);
    error_set(error, ERROR_UNSUPPORTED, "reading it takes %s, from the package %s, which is not installed",
              c->arguments[0], c->package);
    return fail_remedy(error, "Install %s.", c->package);
}

static void close_descriptor(int *descriptor) {
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
}

static bool read_piece(Running *r, int *descriptor, Error *error) {
    char piece[PIECE_BYTES];
    ssize_t size = read(*descriptor, piece, sizeof piece);
    if (size == 0 || (size < 0 && errno != EINTR)) close_descriptor(descriptor);
    if (size <= 0) return true;
    if (descriptor == r->output) return r->child->take(r->child->user, (Str){piece, (size_t)size}, error);
    if (r->complaint.size > COMPLAINT_BYTES) buffer_truncate(&r->complaint, 0);
    buffer_append(&r->complaint, piece, (size_t)size);
    return true;
}

static bool read_all(Running *r, Error *error) {
    close_descriptor(&r->output[1]);
    close_descriptor(&r->complaints[1]);
    while (r->output[0] >= 0 || r->complaints[0] >= 0) {
        struct pollfd waits[] = {{r->output[0], POLLIN}, {r->complaints[0], POLLIN}};
        double left = r->child->deadline - system_seconds();
        if (left <= 0)
            return fail(error, ERROR_INVALID_ARGUMENT, "%s takes too long to read it",
                        r->child->arguments[0]);
        if (poll(waits, COUNT_OF(waits), (int)(left * 1000) + 1) < 0 && errno != EINTR)
            return fail_errno(error, errno, "cannot wait for %s", r->child->arguments[0]);
        if ((waits[0].revents && !read_piece(r, r->output, error)) ||
            (waits[1].revents && !read_piece(r, r->complaints, error)))
            return false;
    }
    return true;
}

static bool report_failure(const Running *r, Error *error) {
    Str text = str_trim(buffer_str(&r->complaint));
    size_t line = text.size;
    while (line > 0 && text.data[line - 1] != '\n') line--;
    text = str_slice(text, line, text.size);
    if (str_starts(text, STR(CHILD_INPUT ": "))) text = str_slice(text, strlen(CHILD_INPUT ": "), text.size);
    error_set(error, ERROR_INVALID_ARGUMENT, "%s cannot read it (%.*s)", r->child->arguments[0],
              STR_ARG(text.size ? text : STR("it was stopped")));
    return fail_remedy(error, "Check that the file is whole, and needs no password.");
}

static bool finish(Running *r, bool heard_out, Error *error) {
    int status = 0;
    if (!heard_out) kill(r->pid, SIGKILL);
    while (waitpid(r->pid, &status, 0) < 0 && errno == EINTR) continue;
    return heard_out && (status == 0 || report_failure(r, error));
}

static struct {
    pthread_mutex_t lock;
    pthread_cond_t left;
    int running;
} children = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Waits for room among the process's children, or with -1 gives it back. */
static void count_child(int change) {
    pthread_mutex_lock(&children.lock);
    while (children.running + change > MOST_CHILDREN) pthread_cond_wait(&children.left, &children.lock);
    children.running += change;
    pthread_mutex_unlock(&children.lock);
    if (change < 0) pthread_cond_signal(&children.left);
}

bool child_run(const Child *child, Error *error) {
    count_child(1);
    Running r = {child, 0, -1, {-1, -1}, {-1, -1}};
    bool ok = open_descriptors(&r, error) && start(&r, error) && finish(&r, read_all(&r, error), error);
    int *descriptors[] = {&r.input, &r.output[0], &r.output[1], &r.complaints[0], &r.complaints[1]};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++) close_descriptor(descriptors[i]);
    buffer_free(&r.complaint);
    count_child(-1);
    return ok;
}

typedef struct Collection {
    Buffer *out;
    size_t limit, size;
} Collection;

static bool collect(void *user, Str bytes, Error *error) {
    Collection *c = user;
    if ((c->size += bytes.size) > c->limit)
        return fail(error, ERROR_INVALID_ARGUMENT, "it unpacks to more than %zu bytes", c->limit);
    buffer_add(c->out, bytes);
    return !c->out->failed || fail_memory(error);
}

bool child_collect(Child child, size_t limit, Buffer *out, Error *error) {
    Collection collection = {out, limit};
    child.take = collect;
    child.user = &collection;
    return child_run(&child, error);
}
