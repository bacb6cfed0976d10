/* The server's life: listening, the first load, housekeeping and shutdown. */
#include <errno.h>
#include <math.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/system.h"
#include "server/service.h"

/* After a signal, running replies have this long to finish, and then their clients this long to read. */
#define FINISH_SECONDS 10.0
#define FLUSH_SECONDS 1.0

enum { URL_SIZE = 128 };

static int listen_at(const struct addrinfo *address) {
    int listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0) return -1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, address->ai_addr, address->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    int cause = errno;
    close(listener);
    errno = cause;
    return -1;
}

static int open_listener(const ServerConfig *config, Error *error) {
    struct addrinfo *found, hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char port[8];
    snprintf(port, sizeof port, "%u", config->port);
    int problem = getaddrinfo(config->host, port, &hints, &found);
    if (problem) {
        error_set(error, ERROR_INVALID_ARGUMENT, "--host %s: %s", config->host, gai_strerror(problem));
        return -1;
    }
    /* For a name with both kinds of address, most clients try IPv4. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next) chosen = chosen->ai_next;
    int listener = listen_at(chosen);
    if (listener < 0) {
        error_set_errno(error, errno, "cannot listen on %s, port %s", config->host, port);
        error_set_remedy(error, "Choose another --port or --host, or stop the program that has this one.");
    }
    freeaddrinfo(found);
    return listener;
}

/* Returns whether the address is loopback's. */
static bool describe_listener(int listener, char url[URL_SIZE]) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[64] = "", port[8] = "";
    if (getsockname(listener, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(url, URL_SIZE, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
    return strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

/* Each waiting request holds two descriptors, and the usual soft limit is 1,024. */
static void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static bool check_embeds(Pool *pool, Error *error) {
    const Entry *entry = pool->entries;
    bool found = !pool->config->embeddings || !pool->config->models.count;
    for (size_t i = 0; !found && i < pool->config->models.count; i++, entry = entry->next)
        found = catalog_card(pool, entry).embeds;
    if (found) return true;
    error_set(error, ERROR_UNSUPPORTED, "--embeddings is given, but no MODEL is an embedding model");
    return fail_remedy(error, "Add an encoder, such as sentence-transformers/all-MiniLM-L6-v2.");
}

/* Loads the first model and looks at the others, so that a mistake shows now and not in some request. */
static bool prepare_models(Pool *pool, Error *error) {
    Failure failure = {0};
    Entry *entry = pool->entries;
    bool ok = true;
    for (size_t i = 1; ok && i < pool->config->models.count; i++)
        ok = pool_examine(pool, entry = entry->next, &failure);
    Ticket ticket = {0};
    if (ok && pool->config->models.count)
        ok = pool_enter(pool, &ticket, pool->entries, false, &failure) &&
             pool_await_model(pool, &ticket, &failure);
    pool_leave(pool, &ticket);
    if (ok) return check_embeds(pool, error);
    const weir_error *cause = weir_last_error();
    error_set(error, (ErrorCode)cause->status, "%s", cause->message);
    error->need_bytes = cause->need_bytes;
    return fail_remedy(error, "%s", cause->remedy);
}

static atomic_int signals;

static void on_signal(int number) {
    (void)number;
    if (atomic_fetch_add(&signals, 1) == 2) _exit(1); /* the third does not wait for a step or a save */
}

static void catch_signals(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void nap(int milliseconds) {
    poll(NULL, 0, milliseconds);
}

static void shut_down(Service *service, Http *http) {
    atomic_store(&service->ready, false);
    pool_stop(&service->pool);
    if (jobs_remain(&service->jobs, false))
        log_line(&service->config->log, LOG_INFO,
                 "waiting up to %.0f s for replies; interrupt again to cut them", FINISH_SECONDS);
    double until = system_seconds() + FINISH_SECONDS;
    while (jobs_remain(&service->jobs, atomic_load(&signals) != 1 || system_seconds() > until)) nap(10);
    until = system_seconds() + FLUSH_SECONDS;
    while (atomic_load(&service->exchanges) && system_seconds() < until) nap(10);
    http_stop(http);
    while (jobs_remain(&service->jobs, true)) nap(10); /* any that began in the meantime */
}

static bool serve(Service *service, Error *error) {
    const ServerConfig *config = service->config;
    char url[URL_SIZE];
    int listener = open_listener(config, error);
    if (listener < 0) return false;
    if (!describe_listener(listener, url) && !config->api_key)
        log_line(&config->log, LOG_WARNING, "anyone who can reach %s may use it: set --api-key", url);
    Http *http = http_start(service, listener);
    if (!http) return fail(error, ERROR_IO, "cannot start the HTTP server");

    bool ok = prepare_models(&service->pool, error);
    if (ok) {
        catch_signals(); /* until here a signal ends the program, and a download resumes next time */
        atomic_store(&service->ready, true);
        log_line(&config->log, LOG_INFO, "listening on %s", url);
    }
    for (; ok && !atomic_load(&signals); nap(100)) pool_tend(&service->pool);
    shut_down(service, http);
    return ok;
}

bool server_run(const ServerConfig *config, Error *error) {
    Service *service = mem_alloc(1, sizeof *service);
    if (!service) return fail_memory(error);
    service->config = config;
    pthread_mutex_init(&service->jobs.lock, NULL);
    pool_open(&service->pool, config);
    signal(SIGPIPE, SIG_IGN);
    raise_descriptor_limit();
    bool ok = catalog_open(&service->pool, error) && serve(service, error);
    pool_close(&service->pool);
    pthread_mutex_destroy(&service->jobs.lock);
    mem_free(service);
    return ok;
}
