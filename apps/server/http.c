/* All that touches libmicrohttpd. It gives each connection a thread, which may block in these callbacks. */
#include <microhttpd.h>
#include <poll.h>
#include <stdlib.h>

#include "base/size.h"
#include "base/system.h"
#include "server/page.h"
#include "server/service.h"

enum {
    IDLE_SECONDS = 120,      /* for a client that neither sends nor reads; a wait for a reply is not idle */
    SPARE_CONNECTIONS = 512, /* beyond those of running and waiting requests */
    HEADER_BYTES = 64 << 10, /* the memory that a connection has for them */
    ALL_BODIES_BYTES = 512 << 20
};

typedef struct Exchange {
    Service *service;
    struct MHD_Connection *connection;
    int socket;
    const Route *route;
    WriteFailure *refuse;
    Query query;
    Buffer body;
    size_t received;
    bool head, preflight, cross_origin;
    bool unread; /* it was answered before its body came */
    unsigned status;
    Job *job;
} Exchange;

static const char *header(const Exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

static void add_header(struct MHD_Response *response, const char *name, const char *value) {
    if (value) MHD_add_response_header(response, name, value);
}

static enum MHD_Result respond(Exchange *x, unsigned status, const char *type,
                               struct MHD_Response *response) {
    if (!response) return MHD_NO;
    add_header(response, "Content-Type", type);
    add_header(response, "Cache-Control", "no-store");
    add_header(response, "X-Content-Type-Options", "nosniff");
    if (x->query.type) add_header(response, "Content-Security-Policy", PAGE_POLICY);
    if (x->cross_origin) add_header(response, "Access-Control-Allow-Origin", header(x, "Origin"));
    if (status == STATUS_UNAUTHORIZED) add_header(response, "WWW-Authenticate", "Bearer");
    if (status == STATUS_WRONG_METHOD) add_header(response, "Allow", x->route->method);
    if (status == STATUS_UNAVAILABLE) add_header(response, "Retry-After", "1");
    enum MHD_Result result = MHD_queue_response(x->connection, x->status = status, response);
    MHD_destroy_response(response);
    return result;
}

/* The buffer must last until the exchange ends. */
static struct MHD_Response *response_of(const Buffer *body) {
    return body->failed ? NULL
                        : MHD_create_response_from_buffer(body->size, body->data, MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result respond_failure(Exchange *x) {
    const Failure *failure = &x->query.failure;
    bool our_fault = failure->status >= STATUS_SERVER_ERROR && failure->status != STATUS_UNAVAILABLE;
    log_line(&x->service->config->log,
             our_fault                    ? LOG_WARNING
             : x->route && x->route->work ? LOG_INFO
                                          : LOG_DEBUG,
             "%s: %u: %s", x->route ? x->route->path : "no route", failure->status, failure->message);
    buffer_free(&x->query.out);
    x->refuse(&x->query.out, failure);
    return respond(x, failure->status, "application/json", response_of(&x->query.out));
}

/* To OPTIONS, and to HEAD where a body would be needed. */
static enum MHD_Result respond_to_probe(Exchange *x) {
    struct MHD_Response *response = response_of(&x->query.out);
    if (response) add_header(response, "Allow", x->route->method);
    if (response && x->preflight) {
        add_header(response, "Access-Control-Allow-Methods", x->route->method);
        add_header(response, "Access-Control-Allow-Headers", header(x, "Access-Control-Request-Headers"));
        add_header(response, "Access-Control-Max-Age", "600");
    }
    return respond(x, x->preflight ? STATUS_NO_CONTENT : STATUS_OK, NULL, response);
}

static ssize_t read_stream(void *user, uint64_t position, char *bytes, size_t room) {
    Exchange *x = user;
    (void)position;
    ptrdiff_t size = job_read(x->job, x->socket, bytes, room);
    return size > 0 ? size : size == 0 ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void drop_body(Exchange *x) {
    atomic_fetch_sub(&x->service->body_bytes, x->body.size);
    buffer_free(&x->body);
}

static enum MHD_Result respond_with_job(Exchange *x) {
    Failure *failure = &x->query.failure;
    Job *job = x->job = job_open(&x->service->pool, x->route->protocol, buffer_str(&x->body), failure);
    drop_body(x);
    if (failure->status || !route_admit(x->route, job, failure)) return respond_failure(x);
    if (!job_start(job, &x->service->jobs, x->route->work, failure)) {
        pool_leave(job->pool, &job->ticket);
        return respond_failure(x);
    }
    if (!job_await_answer(job, x->socket, failure)) return failure->status ? respond_failure(x) : MHD_NO;
    if (!job->request.stream) return respond(x, STATUS_OK, "application/json", response_of(&job->reply.out));
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 4096, read_stream, x, NULL);
    if (response) add_header(response, "X-Accel-Buffering", "no"); /* or nginx holds a stream back */
    return respond(x, STATUS_OK, x->route->protocol->stream_type, response);
}

static enum MHD_Result respond_to_request(Exchange *x) {
    Query *query = &x->query;
    if (query->failure.status) return respond_failure(x);
    if (x->preflight || (x->head && x->route->members)) return respond_to_probe(x);
    if (x->route->work) return respond_with_job(x);
    query->body = buffer_str(&x->body);
    x->route->answer(query);
    if (query->failure.status) return respond_failure(x);
    const char *type = query->type ? query->type : x->route->type;
    return respond(x, STATUS_OK, type ? type : "application/json", response_of(&query->out));
}

static bool check_size(uint64_t size, Failure *failure) {
    return size <= MAX_BODY_BYTES ||
           failure_set(failure, STATUS_TOO_LARGE, "request_too_large", "the body is over the limit of %d MiB",
                       MAX_BODY_BYTES >> 20);
}

/* All that can be decided from the headers. */
static bool admit(Exchange *x, Str path, const char *method) {
    const ServerConfig *config = x->service->config;
    Failure *failure = &x->query.failure;
    const char *host = header(x, "Host"), *length = header(x, "Content-Length"),
               *encoding = header(x, "Content-Encoding");
    if (!guard_host(config, host, failure) || !guard_origin(config, header(x, "Origin"), host, failure))
        return false;
    x->cross_origin = true;
    bool open = x->preflight || (x->route && x->route->open);
    if (!open && !guard_key(config, header(x, "Authorization"), header(x, "x-api-key"), failure))
        return false;
    if (!x->route) return route_refuse(path, failure), false;
    if (!x->head && !x->preflight && strcmp(method, x->route->method) != 0)
        return failure_set(failure, STATUS_WRONG_METHOD, NULL, "%s takes %s", x->route->path,
                           x->route->method);
    if (encoding && strcmp(encoding, "identity") != 0)
        return failure_set(failure, STATUS_WRONG_ENCODING, NULL,
                           "the Content-Encoding \"%.20s\" is not supported: send the body as it is",
                           encoding);
    return check_size(length ? strtoull(length, NULL, 10) : 0, failure);
}

static enum MHD_Result begin(Exchange *x, const char *url, const char *method) {
    Str path = str_from(url);
    x->socket = MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    x->query = (Query){x->service, .anthropic = header(x, "anthropic-version") != NULL};
    x->route = route_find(path, &x->query.rest);
    x->refuse = route_refusal(path, x->query.anthropic);
    x->head = strcmp(method, "HEAD") == 0;
    x->preflight = strcmp(method, "OPTIONS") == 0;
    atomic_fetch_add(&x->service->exchanges, 1);
    if (admit(x, path, method)) return MHD_YES;
    x->unread = header(x, "Content-Length") || header(x, "Transfer-Encoding");
    return x->unread ? respond_failure(x) : MHD_YES;
}

/* No answer can be sent in the middle of a body, so the rest of a refused one is read and dropped. */
static enum MHD_Result receive(Exchange *x, const char *bytes, size_t size) {
    Failure *failure = &x->query.failure;
    x->received += size;
    if (check_size(x->received, failure) && atomic_load(&x->service->body_bytes) > ALL_BODIES_BYTES)
        failure_set(failure, STATUS_UNAVAILABLE, "busy", "the server is busy receiving large requests");
    if (!failure->status && x->route->members) {
        buffer_append(&x->body, bytes, size);
        if (x->body.failed) failure_memory(failure);
        if (!x->body.failed) atomic_fetch_add(&x->service->body_bytes, size);
    }
    if (failure->status) drop_body(x);
    return x->received <= 4 * (size_t)MAX_BODY_BYTES ? MHD_YES : MHD_NO;
}

/* Called for the headers, for each piece of the body, and once more after it. */
static enum MHD_Result on_request(void *service, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *bytes, size_t *size,
                                  void **exchange) {
    Exchange *x = *exchange;
    (void)version;
    if (!x) {
        if (!(*exchange = x = mem_alloc(1, sizeof *x))) return MHD_NO;
        *x = (Exchange){service, connection};
        return begin(x, url, method);
    }
    size_t count = *size;
    *size = 0;
    if (x->status) return MHD_YES;
    return count ? receive(x, bytes, count) : respond_to_request(x);
}

/* Closing a socket with input left resets it, and a client that is still sending never sees the refusal. */
static void linger(int socket) {
    char bytes[16 << 10];
    double until = system_seconds() + 5;
    while (system_seconds() < until && poll(&(struct pollfd){socket, POLLIN}, 1, 500) > 0)
        if (recv(socket, bytes, sizeof bytes, 0) <= 0) return;
}

static void on_end(void *user, struct MHD_Connection *connection, void **exchange,
                   enum MHD_RequestTerminationCode how) {
    Exchange *x = *exchange;
    (void)user, (void)connection;
    if (!x) return;
    bool delivered = how == MHD_REQUEST_TERMINATED_COMPLETED_OK && x->status;
    metrics_count(x->service, x->route, delivered ? x->status : STATUS_CLIENT_LEFT);
    job_release(x->job);
    drop_body(x);
    buffer_free(&x->query.out);
    atomic_fetch_sub(&x->service->exchanges, 1);
    if (delivered && x->unread) linger(x->socket);
    mem_free(x);
    *exchange = NULL;
}

Http *http_start(Service *service, int listener) {
    const ServerConfig *config = service->config;
    unsigned connections =
        config->loading.max_sessions * MAX(config->models.count, 1) + config->max_pending + SPARE_CONNECTIONS;
    // clang-format off
    return MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC,
                            0, NULL, NULL, on_request, service,
                            MHD_OPTION_LISTEN_SOCKET, listener,
                            MHD_OPTION_NOTIFY_COMPLETED, on_end, NULL,
                            MHD_OPTION_CONNECTION_LIMIT, connections,
                            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_BYTES,
                            MHD_OPTION_THREAD_STACK_SIZE, (size_t)THREAD_STACK_BYTES,
                            MHD_OPTION_END);
    // clang-format on
}

void http_stop(Http *http) {
    MHD_stop_daemon(http);
}
