#include "hub/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/size.h"
#include "base/system.h"
#include "hub/name.h"
#include "hub/reply.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_ATTEMPTS = 5, /* in a row that bring no new byte */
    MAX_WAIT_SECONDS = 20,
    MAX_HEAD_BYTES = 256 << 10,
    MAX_UNWANTED_BYTES = 64 << 10, /* of the body of a redirect or a refusal */
};

struct Http {
    const HubConfig *config;
    const char *repo;
    CURL *curl;
    Buffer endpoint, origin;
    struct curl_slist *authorization; /* NULL without a token */
    Buffer next_page;
    double stall_seconds;
    bool answered; /* some server has replied, so the network exists */
};

typedef enum Outcome { OUTCOME_DONE, OUTCOME_REDIRECT, OUTCOME_RETRY, OUTCOME_FAILED } Outcome;

/* One request and its reply. */
typedef struct Exchange {
    Http *http;
    const char *what;
    Sink *sink;
    Error *error;
    Reply reply;
    size_t head_bytes, unwanted_bytes;
    double last_heard;
    bool sent_token, body_begun;
    bool has_enough; /* of a part, from a server that sends more */
    Outcome stopped; /* why a callback ended the transfer, with `error` set; otherwise OUTCOME_DONE */
} Exchange;

bool http_report(const Http *http, const char *what, uint64_t done, uint64_t total, Error *error) {
    const HubConfig *config = http->config;
    if (!config->progress || config->progress(config->user, what, done, total)) return true;
    error_set(error, ERROR_CANCELLED, "the download was cancelled");
    return fail_remedy(error, "run the same command to resume it");
}

bool http_pause(const Http *http, const char *what, double seconds, Error *error) {
    for (double end = system_seconds() + seconds; seconds > 0;) {
        if (!http_report(http, what, 0, 0, error)) return false;
        nanosleep(&(struct timespec){0, (long)(1e9 * MIN(seconds, 0.1))}, NULL);
        seconds = end - system_seconds();
    }
    return true;
}

static bool add_url_part(CURLU *url, CURLUPart part, Buffer *out) {
    char *text = NULL;
    if (curl_url_get(url, part, &text, part == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0) != CURLUE_OK)
        return false;
    buffer_add(out, str_from(text));
    if (part != CURLUPART_URL) buffer_add_byte(out, ' ');
    curl_free(text);
    return !out->failed;
}

/* "scheme host port ", as libcurl itself reads them. False unless it is an HTTP or HTTPS URL. */
static bool origin_of(const char *text, Buffer *origin) {
    CURLU *url = curl_url();
    bool ok = url && curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK &&
              add_url_part(url, CURLUPART_SCHEME, origin) && add_url_part(url, CURLUPART_HOST, origin) &&
              add_url_part(url, CURLUPART_PORT, origin);
    curl_url_cleanup(url);
    return ok &&
           (str_starts(buffer_str(origin), STR("http ")) || str_starts(buffer_str(origin), STR("https ")));
}

static bool join_url(const char *base, const char *reference, Buffer *out) {
    CURLU *url = curl_url();
    bool ok = url && curl_url_set(url, CURLUPART_URL, base, 0) == CURLUE_OK &&
              curl_url_set(url, CURLUPART_URL, reference, 0) == CURLUE_OK &&
              add_url_part(url, CURLUPART_URL, out);
    curl_url_cleanup(url);
    return ok;
}

static bool sink_clear(Sink *sink, Error *error) {
    sink->size = 0;
    return sink->clear(sink, error);
}

static bool stop(Exchange *exchange, Outcome outcome) {
    exchange->stopped = outcome;
    return false;
}

/* A server may ignore the range, or answer with another. */
static bool begin_body(Exchange *exchange) {
    Sink *sink = exchange->sink;
    const Reply *reply = &exchange->reply;
    exchange->body_begun = true;
    int64_t start = reply->status == 200 ? 0 : reply->range_start;
    if (start == (int64_t)sink->size) return true;
    if (!sink_clear(sink, exchange->error)) return stop(exchange, OUTCOME_FAILED);
    if (start == 0) return true;
    error_set(exchange->error, ERROR_NETWORK, "the server sent the wrong part of %s", exchange->what);
    return stop(exchange, OUTCOME_RETRY);
}

static bool take_body(Exchange *exchange, const char *bytes, size_t size) {
    Sink *sink = exchange->sink;
    if (!exchange->body_begun && !begin_body(exchange)) return false;
    exchange->has_enough = sink->is_part && size > sink->limit - sink->size;
    if (exchange->has_enough) size = sink->limit - sink->size;
    if (size > sink->limit - sink->size) {
        error_set(exchange->error, sink->is_file ? ERROR_CHECKSUM : ERROR_NETWORK,
                  "the server sent more than the %" PRIu64 " bytes expected for %s", sink->limit,
                  exchange->what);
        return stop(exchange, OUTCOME_FAILED);
    }
    if (!sink->write(sink, bytes, size, exchange->error)) return stop(exchange, OUTCOME_FAILED);
    sink->size += size;
    return !exchange->has_enough;
}

static bool is_success(const Reply *reply) {
    return reply->status == 200 || reply->status == 206;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    (void)one;
    Exchange *exchange = context;
    exchange->last_heard = system_seconds();
    if (is_success(&exchange->reply)) return take_body(exchange, bytes, size) ? size : 0;
    if (exchange->unwanted_bytes == 0) reply_read_refusal(&exchange->reply, (Str){bytes, size});
    exchange->unwanted_bytes += size;
    return exchange->unwanted_bytes <= MAX_UNWANTED_BYTES ? size : 0;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *context) {
    (void)one;
    Exchange *exchange = context;
    exchange->last_heard = system_seconds();
    exchange->http->answered = true;
    /* Lines after the body are trailers, which must not pass for another reply's head. */
    if (!exchange->body_begun) reply_read_header(&exchange->reply, (Str){bytes, size});
    exchange->head_bytes += size;
    if (exchange->head_bytes <= MAX_HEAD_BYTES) return size;
    error_set(exchange->error, ERROR_NETWORK, "the server's headers for %s are too long", exchange->what);
    return stop(exchange, OUTCOME_FAILED);
}

static int on_tick(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    Exchange *exchange = context;
    const Sink *sink = exchange->sink;
    if (exchange->stopped != OUTCOME_DONE) return 1;
    if (!http_report(exchange->http, exchange->what, sink->is_file ? sink->size : 0,
                     sink->is_file ? sink->limit : 0, exchange->error))
        return !stop(exchange, OUTCOME_FAILED);
    if (system_seconds() - exchange->last_heard < exchange->http->stall_seconds) return 0;
    error_set(exchange->error, ERROR_NETWORK, "cannot get %s: the server has gone silent", exchange->what);
    return !stop(exchange, OUTCOME_RETRY);
}

static Outcome judge_failure(const Exchange *exchange, CURLcode code, const char *detail) {
    Error *error = exchange->error;
    error_set(error, code == CURLE_OUT_OF_MEMORY ? ERROR_OUT_OF_MEMORY : ERROR_NETWORK, "cannot get %s: %s",
              exchange->what, detail[0] ? detail : curl_easy_strerror(code));
    long tunnel = 0;
    curl_easy_getinfo(exchange->http->curl, CURLINFO_HTTP_CONNECTCODE, &tunnel);
    if (tunnel >= 400 && tunnel < 500) {
        error_set_remedy(error, "the proxy refused; check HTTPS_PROXY and what it allows");
        return OUTCOME_FAILED;
    }
    switch (code) {
    case CURLE_OUT_OF_MEMORY: return OUTCOME_FAILED;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        error_set_remedy(error,
                         "if a proxy signs your traffic, set SSL_CERT_FILE to a bundle with its certificate");
        return OUTCOME_FAILED;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        error_set_remedy(error, "check the connection, HTTPS_PROXY and HF_ENDPOINT");
        return exchange->http->answered ? OUTCOME_RETRY : OUTCOME_FAILED;
    default: error_set_remedy(error, "try again; the download will resume"); return OUTCOME_RETRY;
    }
}

static Outcome judge_success(Exchange *exchange, const char *url) {
    const Sink *sink = exchange->sink;
    const Reply *reply = &exchange->reply;
    if (!exchange->body_begun && !begin_body(exchange)) return exchange->stopped;
    if (sink->is_file && sink->size < sink->limit) {
        error_set(exchange->error, ERROR_NETWORK,
                  "the server sent %" PRIu64 " of the %" PRIu64 " bytes of %s", sink->size, sink->limit,
                  exchange->what);
        return OUTCOME_RETRY;
    }
    if (sink->is_file || !reply->next[0]) return OUTCOME_DONE;
    if (!reply->next_too_long && join_url(url, reply->next, &exchange->http->next_page)) return OUTCOME_DONE;
    error_set(exchange->error, ERROR_NETWORK, "the link to the next page of %s is not valid", exchange->what);
    return OUTCOME_FAILED;
}

static Outcome judge_refusal(const Exchange *exchange) {
    const Reply *reply = &exchange->reply;
    unsigned status = reply->status;
    if (status == 301 || status == 302 || status == 303 || status == 307 || status == 308)
        return OUTCOME_REDIRECT;
    if (status == 416 && !sink_clear(exchange->sink, exchange->error)) return OUTCOME_FAILED;
    reply_fail(reply, exchange->http->repo, exchange->what, exchange->sent_token, exchange->error);
    bool passing = status == 408 || status == 416 || status == 429 || status >= 500;
    return passing && reply->wait <= MAX_WAIT_SECONDS ? OUTCOME_RETRY : OUTCOME_FAILED;
}

/* Sends the token to the endpoint's own scheme, host and port only, and never steps down from HTTPS. */
static bool check_url(Exchange *exchange, const char *url) {
    const Http *http = exchange->http;
    Buffer origin = {0};
    bool ok = origin_of(url, &origin) && (str_starts(buffer_str(&origin), STR("https ")) ||
                                          !str_starts(buffer_str(&http->origin), STR("https ")));
    exchange->sent_token =
        ok && http->authorization && name_equal(buffer_str(&origin), buffer_str(&http->origin));
    buffer_free(&origin);
    return ok ||
           fail(exchange->error, ERROR_NETWORK, "the server sent %s to an unsafe address", exchange->what);
}

static Outcome perform(Exchange *exchange, const char *url) {
    CURL *curl = exchange->http->curl;
    char range[48], detail[CURL_ERROR_SIZE] = "";
    if (!check_url(exchange, url)) return OUTCOME_FAILED;
    const Sink *sink = exchange->sink;
    int length = snprintf(range, sizeof range, "%" PRIu64 "-", sink->size);
    if (sink->is_part) snprintf(range + length, sizeof range - (size_t)length, "%" PRIu64, sink->limit - 1);
    CURLcode code = curl_easy_setopt(curl, CURLOPT_URL, url);
    if (code == CURLE_OK)
        code = curl_easy_setopt(curl, CURLOPT_RANGE, sink->size || sink->is_part ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, exchange->sent_token ? exchange->http->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, exchange);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    if (code == CURLE_OK) code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);

    if (exchange->stopped != OUTCOME_DONE) return exchange->stopped;
    if (exchange->has_enough) return OUTCOME_DONE;
    if (code != CURLE_OK && exchange->unwanted_bytes == 0) return judge_failure(exchange, code, detail);
    return is_success(&exchange->reply) ? judge_success(exchange, url) : judge_refusal(exchange);
}

/* Follows redirects. `wait` is the pause that the last server asked for. */
static Outcome attempt(Http *http, const char *url, const char *what, Sink *sink, double *wait,
                       Error *error) {
    Buffer location = {0};
    Outcome outcome = OUTCOME_REDIRECT;
    for (unsigned hop = 0; outcome == OUTCOME_REDIRECT; hop++) {
        Exchange exchange = {http, what, sink, error, reply_empty(), .last_heard = system_seconds()};
        outcome = perform(&exchange, hop ? location.data : url);
        *wait = (double)exchange.reply.wait;
        if (outcome != OUTCOME_REDIRECT) break;
        const char *target = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &target);
        buffer_truncate(&location, 0);
        buffer_add(&location, str_from(target));
        if (!target || location.failed || hop == MAX_REDIRECTS) {
            error_set(error, ERROR_NETWORK, "the server's redirects for %s lead nowhere", what);
            outcome = OUTCOME_FAILED;
        }
    }
    buffer_free(&location);
    return outcome;
}

/* Each attempt starts at `url` again, since the signed addresses that it redirects to expire. */
bool http_get(Http *http, const char *url, const char *what, Sink *sink, Error *error) {
    double first_pause = (http->config->retry_ms ? http->config->retry_ms : 1000) / 1000.0;
    uint64_t furthest = sink->size;
    buffer_truncate(&http->next_page, 0);
    for (unsigned failures = 0;;) {
        double wait;
        Error problem = {0};
        if (!sink->is_file && !sink_clear(sink, error)) return false;
        Outcome outcome = attempt(http, url, what, sink, &wait, &problem);
        if (outcome == OUTCOME_DONE) return true;
        failures = sink->is_file && sink->size > furthest ? 0 : failures + 1;
        furthest = MAX(furthest, sink->size);
        if (outcome == OUTCOME_FAILED || failures == MAX_ATTEMPTS) {
            *error = problem;
            return false;
        }
        log_line(&http->config->log, LOG_WARNING, "%s; trying again", problem.message);
        double pause = first_pause * (1u << failures) / 2;
        if (!http_pause(http, what, MAX(pause, wait), error)) return false;
    }
}

const char *http_next_page(const Http *http) {
    return http->next_page.size ? http->next_page.data : NULL;
}

void http_add_endpoint(const Http *http, Buffer *url) {
    buffer_add(url, buffer_str(&http->endpoint));
}

void http_add_path(Buffer *url, const char *path) {
    for (const char *c = path; *c; c++) {
        bool plain = (*c >= 'a' && *c <= 'z') || (*c >= 'A' && *c <= 'Z') || (*c >= '0' && *c <= '9');
        if (plain || strchr("/-._~", *c))
            buffer_add_byte(url, *c);
        else
            buffer_printf(url, "%%%02X", (unsigned char)*c);
    }
}

static bool set_endpoint(Http *http, Error *error) {
    Str endpoint = str_trim(str_from(http->config->endpoint));
    if (!endpoint.data || endpoint.size == 0) endpoint = STR("https://huggingface.co");
    while (str_ends(endpoint, STR("/"))) endpoint.size--;
    buffer_add(&http->endpoint, endpoint);
    if (http->endpoint.failed) return fail_memory(error);
    if (origin_of(buffer_str(&http->endpoint).data, &http->origin)) return true;
    error_set(error, ERROR_INVALID_ARGUMENT, "the hub's endpoint \"%.*s\" is not a URL", STR_ARG(endpoint));
    return fail_remedy(error, "set HF_ENDPOINT to one that starts with https://, or unset it");
}

static bool set_token(Http *http, Error *error) {
    Str token = str_trim(str_from(http->config->token));
    if (token.size == 0) return true;
    for (size_t i = 0; i < token.size; i++) {
        if (token.data[i] > ' ' && token.data[i] <= '~') continue;
        error_set(error, ERROR_INVALID_ARGUMENT,
                  "the hub token has a space or an unprintable character in it");
        return fail_remedy(error, "correct HF_TOKEN");
    }
    Buffer header = {0};
    buffer_add(&header, STR("Authorization: Bearer "));
    buffer_add(&header, token);
    if (!header.failed) http->authorization = curl_slist_append(NULL, header.data);
    buffer_free(&header);
    return http->authorization || fail_memory(error);
}

static bool set_options(Http *http, Error *error) {
    CURL *curl = http->curl;
    const char *ca_file = http->config->ca_file;
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    /* One transfer at a time gains nothing from HTTP/2, whose retries would reuse a stalled connection. */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    bool ok = curl_easy_setopt(curl, CURLOPT_USERAGENT, "weir/" WEIR_HUB_VERSION) == CURLE_OK &&
              (!ca_file || !*ca_file || curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file) == CURLE_OK);
    return ok || fail_memory(error);
}

Http *http_open(const HubConfig *config, const char *repo, Error *error) {
    Http *http = mem_alloc(1, sizeof *http);
    if (!http) return (void)fail_memory(error), NULL;
    *http = (Http){config, repo, curl_easy_init(),
                   .stall_seconds = config->stall_seconds ? config->stall_seconds : 30};
    if ((http->curl || fail(error, ERROR_NETWORK, "cannot start libcurl")) && set_endpoint(http, error) &&
        set_token(http, error) && set_options(http, error))
        return http;
    http_close(http);
    return NULL;
}

void http_close(Http *http) {
    if (!http) return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->authorization);
    buffer_free(&http->endpoint);
    buffer_free(&http->origin);
    buffer_free(&http->next_page);
    mem_free(http);
}
