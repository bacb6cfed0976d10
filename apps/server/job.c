#include "server/job.h"

#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/size.h"
#include "base/system.h"

/* A stream's headers wait this long for a model to load, because only a loaded one can check the request;
 * then for that check; and then for the first step, which tells how much of the prompt was cached. */
#define LOAD_WAIT_SECONDS 5.0
#define CHECK_WAIT_SECONDS 60.0
#define FIRST_STEP_WAIT_SECONDS 0.25
#define HEARTBEAT_SECONDS 2.0

/* A reply never waits for its reader, who would keep a session from others. One this far behind is given up.
 */
enum { MAX_UNSENT_BYTES = 64 << 20 };

static void job_free(Job *job) {
    reply_close(&job->reply);
    request_free(&job->request);
    if (job->wakeup >= 0) close(job->wakeup);
    pthread_mutex_destroy(&job->lock);
    mem_free(job);
}

static void disown(Job *job) {
    pthread_mutex_lock(&job->lock);
    bool last = --job->owners == 0;
    pthread_mutex_unlock(&job->lock);
    if (last) job_free(job);
}

Job *job_open(Pool *pool, const Protocol *protocol, Str body, Failure *failure) {
    Job *job = mem_alloc(1, sizeof *job);
    if (!job) return (void)failure_memory(failure), NULL;
    job->pool = pool;
    job->owners = 1;
    job->wakeup = -1;
    job->beat_at = system_seconds() + LOAD_WAIT_SECONDS;
    pthread_mutex_init(&job->lock, NULL);
    if (!request_read(&job->request, protocol, body, &pool->config->defaults))
        *failure = job->request.failure;
    else if (!reply_open(&job->reply, protocol, &job->request, job->request.model))
        failure_memory(failure);
    return job;
}

static void unlist(Job *job) {
    pthread_mutex_lock(&job->jobs->lock);
    Job **link = &job->jobs->first;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    pthread_mutex_unlock(&job->jobs->lock);
}

static void *job_main(void *argument) {
    Job *job = argument;
    Failure failure = {0};
    job_finish(job, job->work(job, &failure), &failure);
    pool_leave(job->pool, &job->ticket);
    unlist(job);
    disown(job);
    return NULL;
}

static bool start_thread(Job *job) {
    pthread_attr_t attributes;
    pthread_t thread;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    bool ok = pthread_create(&thread, &attributes, job_main, job) == 0;
    pthread_attr_destroy(&attributes);
    return ok;
}

bool job_start(Job *job, Jobs *jobs, Work *work, Failure *failure) {
    job->jobs = jobs;
    job->work = work;
    job->owners = 2;
    job->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    pthread_mutex_lock(&jobs->lock);
    job->next = jobs->first;
    jobs->first = job;
    pthread_mutex_unlock(&jobs->lock);
    if (job->wakeup >= 0 && start_thread(job)) return true;
    job->owners = 1;
    unlist(job);
    return failure_set(failure, STATUS_UNAVAILABLE, "busy",
                       "the server is busy: it is out of threads or files");
}

static void cancel(Job *job) {
    pthread_mutex_lock(&job->lock);
    if (!job->done) pool_cancel(job->pool, &job->ticket);
    if (job->session) weir_session_cancel(job->session);
    pthread_mutex_unlock(&job->lock);
}

void job_release(Job *job) {
    if (!job) return;
    if (job->work) cancel(job);
    disown(job);
}

bool jobs_remain(Jobs *jobs, bool cancel_all) {
    pthread_mutex_lock(&jobs->lock);
    for (Job *job = jobs->first; job && cancel_all; job = job->next) cancel(job);
    bool any = jobs->first;
    pthread_mutex_unlock(&jobs->lock);
    return any;
}

/* With the lock held, until there is something to send or the work is done. False if the client has left. */
static bool await_output(Job *job, int socket) {
    Reply *reply = &job->reply;
    while (!job->done && !reply->out.failed && job->sent == reply->out.size) {
        double wait = job->request.stream ? job->beat_at - system_seconds() : 3600;
        if (wait <= 0) {
            reply_beat(reply);
            break;
        }
        struct pollfd watched[] = {{socket, POLLRDHUP}, {job->wakeup, POLLIN}};
        job->listening = true;
        pthread_mutex_unlock(&job->lock);
        poll(watched, COUNT_OF(watched), (int)ceil(wait * 1000));
        if (watched[1].revents) eventfd_read(job->wakeup, &(eventfd_t){0});
        pthread_mutex_lock(&job->lock);
        job->listening = false;
        if (watched[0].revents) return false;
    }
    return true;
}

bool job_await_answer(Job *job, int socket, Failure *failure) {
    pthread_mutex_lock(&job->lock);
    bool ok = await_output(job, socket);
    if (ok && !job->reply.begun) *failure = job->failure;
    pthread_mutex_unlock(&job->lock);
    return ok && !failure->status;
}

ptrdiff_t job_read(Job *job, int socket, char *bytes, size_t room) {
    Buffer *out = &job->reply.out;
    pthread_mutex_lock(&job->lock);
    bool ok = await_output(job, socket) && !out->failed;
    size_t size = ok ? MIN(out->size - job->sent, room) : 0;
    if (size) memcpy(bytes, out->data + job->sent, size);
    job->sent += size;
    if (job->sent == out->size) buffer_truncate(out, job->sent = 0);
    job->beat_at = system_seconds() + HEARTBEAT_SECONDS;
    pthread_mutex_unlock(&job->lock);
    return ok ? (ptrdiff_t)size : -1;
}

bool job_is_cancelled(const Job *job) {
    return atomic_load(&job->ticket.cancelled);
}

Reply *job_lock(Job *job) {
    pthread_mutex_lock(&job->lock);
    return &job->reply;
}

static void unlock_and_wake(Job *job, bool has_news) {
    bool wake = has_news && job->listening;
    if (wake) job->listening = false;
    pthread_mutex_unlock(&job->lock);
    if (wake) eventfd_write(job->wakeup, 1);
}

void job_unlock(Job *job) {
    Buffer *out = &job->reply.out;
    if (job->request.stream && out->size - job->sent > MAX_UNSENT_BYTES) out->failed = true;
    unlock_and_wake(job, job->done || out->failed || job->sent < out->size);
}

weir_model *job_await_model(Job *job, Failure *failure) {
    weir_model *model = pool_await_model(job->pool, &job->ticket, failure);
    pthread_mutex_lock(&job->lock);
    if (!job->reply.begun) job->beat_at = system_seconds() + CHECK_WAIT_SECONDS;
    pthread_mutex_unlock(&job->lock);
    return model;
}

void job_accept(Job *job, const weir_model *model, size_t prompt_tokens) {
    Reply *reply = job_lock(job);
    reply->model = model;
    reply->usage.prompt = prompt_tokens;
    reply->load_seconds = system_seconds() - reply->started;
    job->beat_at = MIN(job->beat_at, system_seconds() + FIRST_STEP_WAIT_SECONDS);
    unlock_and_wake(job, job->request.stream);
}

void job_attach(Job *job, weir_session *session) {
    pthread_mutex_lock(&job->lock);
    job->session = session;
    pthread_mutex_unlock(&job->lock);
}

static bool belongs_in_stream(const Job *job, const Failure *failure) {
    bool overflow = failure->code && strcmp(failure->code, CODE_OVERFLOW) == 0;
    return job->reply.begun || (job->request.stream && overflow && job->reply.protocol->streams_overflow);
}

void job_finish(Job *job, bool ok, Failure *failure) {
    if (job->done) return; /* only this thread sets it */
    pool_retire(job->pool, &job->ticket, job->request.keep_seconds);
    Reply *reply = job_lock(job);
    if (ok && !reply_end(reply)) ok = failure_memory(failure);
    /* Only a shutdown cancels a job whose client is still there to be told. */
    if (!ok) failure_set(failure, STATUS_UNAVAILABLE, "shutting_down", "the server is shutting down");
    if (!ok && belongs_in_stream(job, failure)) reply_abort(reply, failure);
    job->failure = *failure;
    job->done = true;
    job_unlock(job);
}
