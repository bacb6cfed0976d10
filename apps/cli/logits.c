/* weir tokenize and weir logits */
#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/size.h"
#include "cli/cli.h"
#include "protocol/protocol.h"

enum { USUAL_ROWS = 256 }; /* 254 MB of logits with the largest vocabularies */

int command_tokenize(const Call *call) {
    const char *path = call->settings[OPTION_INPUT].text;
    weir_model_options how = model_options(call);
    how.tokenizer_only = true;
    weir_model *model = NULL;
    Buffer text = {0}, out = {0};
    Error error;
    int32_t *tokens = NULL;
    size_t count = 0;
    int status = open_model(call, how, &model);
    if (!status && !read_bytes(path ? path : "-", &text, &error)) status = report_error(&error);
    if (!status && weir_tokenize(model, (weir_text){text.data, text.size}, &tokens, &count) != WEIR_OK)
        status = report_library_error();
    if (!status) {
        report_tokens(&out, NULL, tokens, count);
        report_print(&out, 0);
    }
    weir_free(tokens);
    buffer_free(&text);
    weir_model_close(model);
    return status;
}

static bool parse_tokens(const char *list, Buffer *tokens, Error *error) {
    for (const char *at = list;; at++) {
        char *end;
        errno = 0;
        long id = strtol(at, &end, 10);
        const char *next = end + strspn(end, " \n");
        if (end == at || errno || id < 0 || id > INT32_MAX || (*next && *next != ','))
            return fail(error, ERROR_INVALID_ARGUMENT,
                        "--tokens takes ids between commas, and \"%.*s\" is not one",
                        STR_ARG(((Str){at, strcspn(at, ",")})));
        buffer_append(tokens, &(int32_t){(int32_t)id}, sizeof(int32_t));
        if (!*next) return !tokens->failed || fail_memory(error);
        at = next;
    }
}

static int read_request(const char *path, Request *request) {
    Preferences none = preferences_none();
    Buffer text = {0};
    Error error;
    bool ok = read_text(path, &text, &error) &&
              (request_read(request, &protocol_chat_completions, buffer_str(&text), &none) ||
               fail(&error, ERROR_INVALID_ARGUMENT, "%s: %s", path, request->failure.message));
    buffer_free(&text);
    return ok ? EXIT_SUCCESS : report_error(&error);
}

static int feed_to_file(weir_model *model, const weir_conversation *conversation, const int32_t *tokens,
                        size_t count, size_t rows, FileWriter *out) {
    size_t row_bytes = weir_model_get_info(model)->vocabulary * sizeof(float);
    weir_session *session;
    Error error;
    if (weir_session_open(model, &session) != WEIR_OK) return report_library_error();
    float *logits = mem_alloc(MIN(rows, count), row_bytes);
    int status = logits ? EXIT_SUCCESS : report_out_of_memory();
    if (!status && conversation && weir_session_expect(session, conversation) != WEIR_OK)
        status = report_library_error();
    for (size_t done = 0; !status && done < count; done += rows) {
        rows = MIN(rows, count - done);
        if (weir_session_feed(session, tokens + done, rows, logits) != WEIR_OK)
            status = report_library_error();
        else if (interrupted ? !fail(&error, ERROR_CANCELLED, "cancelled")
                             : !file_writer_write(out, logits, rows * row_bytes, &error))
            status = report_error(&error);
    }
    mem_free(logits);
    weir_session_close(session);
    return status;
}

static int write_logits(const Call *call, weir_model *model, const weir_conversation *conversation,
                        const int32_t *tokens, size_t count, size_t rows) {
    const weir_model_info *info = weir_model_get_info(model);
    const char *path = call->settings[OPTION_OUT].text;
    Error error;
    if (count > info->max_context) {
        error_set(&error, ERROR_CONTEXT_EXCEEDED,
                  "the prompt is too long: %zu tokens, and the context holds %u", count, info->max_context);
        return report_error(&error);
    }
    catch_interrupts(NULL); /* so that the unfinished file is removed */
    FileWriter *out = file_writer_open(path, &error);
    int status = out ? feed_to_file(model, conversation, tokens, count, rows, out) : report_error(&error);
    if (status) file_writer_abandon(out);
    if (!status && !file_writer_commit(out, &error)) status = report_error(&error);
    if (!status && is_on(call, OPTION_JSON)) {
        Buffer report = {0};
        report_open(&report, NULL, '{');
        report_text(&report, "path", str_from(path));
        report_count(&report, "rows", count);
        report_count(&report, "vocabulary", info->vocabulary);
        report_tokens(&report, "tokens", tokens, count);
        report_print(&report, '}');
    }
    return status;
}

int command_logits(const Call *call) {
    const char *list = call->settings[OPTION_TOKENS].text, *request = call->settings[OPTION_REQUEST].text;
    Buffer listed = {0};
    Error error;
    Request body = {0};
    weir_model *model = NULL;
    int status = request ? read_request(request, &body) : EXIT_SUCCESS;
    if (!request && !(list ? parse_tokens(list, &listed, &error)
                           : fail(&error, ERROR_INVALID_ARGUMENT, "weir logits needs --tokens or --request")))
        status = report_error(&error);

    weir_model_options how = model_options(call);
    how.max_logit_rows = how.prefill_chunk ? how.prefill_chunk : USUAL_ROWS;
    how.vision |= body.has_images;
    int32_t *rendered = NULL;
    size_t count = listed.size / sizeof(int32_t);
    if (!status) status = open_model(call, how, &model);
    if (!status && request && weir_tokenize_chat(model, body.conversation, &rendered, &count) != WEIR_OK)
        status = report_library_error();
    if (!status)
        status =
            write_logits(call, model, body.conversation, request ? rendered : (const int32_t *)listed.data,
                         count, weir_model_get_info(model)->sees_ahead ? count : how.max_logit_rows);
    weir_free(rendered);
    weir_model_close(model);
    request_free(&body);
    buffer_free(&listed);
    return status;
}
