/* weir run */
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/size.h"
#include "cli/talk.h"

/* Leaves `prompt->data` NULL if there is none, and a person is there to chat. */
static bool read_prompt(const Call *call, Buffer *prompt, Error *error) {
    const char *words = call->settings[OPTION_PROMPT].text, *path = call->settings[OPTION_INPUT].text;
    bool piped = !isatty(STDIN_FILENO);
    int waiting = 0;
    if (words && !path && piped && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0)
        log_line(&console, LOG_WARNING, "standard input is not read beside --prompt; add --input - for both");
    if (!words && !path && piped) path = "-";
    if (path && !read_text(path, prompt, error)) return false;
    if (words) buffer_printf(prompt, "%s%s", prompt->size ? "\n\n" : "", words);
    if (prompt->failed) return fail_memory(error);

    if (prompt->data && !prompt->size && !(words && is_on(call, OPTION_RAW))) {
        error_set(error, ERROR_INVALID_ARGUMENT, "the prompt is empty");
        return fail_remedy(error, "Give one with --prompt, --input or a pipe, or run in a terminal to chat.");
    }
    if (!prompt->data && is_on(call, OPTION_RAW)) {
        error_set(error, ERROR_INVALID_ARGUMENT, "--raw needs a text to continue");
        return fail_remedy(error, "Give one with --prompt, --input or a pipe.");
    }
    return true;
}

static weir_text text_in(const Json *object, const char *key) {
    Str text = json_str(json_get(object, key));
    return (weir_text){text.data, text.size};
}

/* Takes the shapes of OpenAI's, Anthropic's and MCP's lists. */
static bool add_tool(weir_conversation *conversation, const Json *entry, Error *error) {
    static const char *const schema_keys[] = {"parameters", "input_schema", "inputSchema"};
    const Json *function = json_get(entry, "function") ? json_get(entry, "function") : entry;
    Buffer schema = {0};
    for (size_t i = 0; i < COUNT_OF(schema_keys) && !schema.size; i++)
        if (json_get(function, schema_keys[i])) json_write(&schema, json_get(function, schema_keys[i]));
    weir_tool tool = {sizeof tool,
                      text_in(function, "name"),
                      text_in(function, "description"),
                      {schema.data, schema.size},
                      json_bool(json_get(function, "strict"), false)};
    bool ok = (!schema.failed || fail_memory(error)) &&
              (weir_conversation_add_tool(conversation, &tool) == WEIR_OK ||
               fail(error, (ErrorCode)weir_last_error()->status, "%s", weir_last_error()->message));
    buffer_free(&schema);
    return ok;
}

static bool add_tools(weir_conversation *conversation, const char *path, Error *error) {
    Buffer text = {0};
    Arena arena = {0};
    bool ok = read_text(path, &text, error);
    const Json *list = ok ? json_parse(&arena, buffer_str(&text), error) : NULL;
    if (ok && !list) ok = fail_context(error, "%s", path);
    if (json_get(list, "tools")) list = json_get(list, "tools");
    ok = ok && (json_is(list, JSON_ARRAY) ||
                fail(error, ERROR_INVALID_ARGUMENT, "%s is not a list of tools", path));
    for (size_t i = 0; ok && i < json_length(list); i++)
        ok = add_tool(conversation, json_at(list, i), error) ||
             fail_context(error, "%s: tool %zu", path, i + 1);
    arena_free(&arena);
    buffer_free(&text);
    return ok;
}

/* All that needs no model, so that a mistake shows before one is loaded. */
static int prepare(Talk *talk) {
    const Setting *s = talk->call->settings, *think = &s[OPTION_THINK];
    Error error;
    if (weir_conversation_open(&talk->conversation) != WEIR_OK) return report_library_error();
    if ((s[OPTION_TOOLS].given && !add_tools(talk->conversation, s[OPTION_TOOLS].text, &error)) ||
        (s[OPTION_JSON_SCHEMA].given && !read_text(s[OPTION_JSON_SCHEMA].text, &talk->schema, &error)))
        return report_error(&error);
    const char *choice = s[OPTION_TOOL_CHOICE].text;
    if (!s[OPTION_TOOLS].given && choice && strcmp(choice, "auto") != 0 && strcmp(choice, "none") != 0) {
        error_set(&error, ERROR_INVALID_ARGUMENT, "--tool-choice %s needs tools", choice);
        error_set_remedy(&error, "List them in a file, and name it with --tools.");
        return report_error(&error);
    }
    int status = set_thinking(talk, !think->given ? WEIR_THINKING_DEFAULT
                                    : think->on   ? WEIR_THINKING_ON
                                                  : WEIR_THINKING_OFF);
    if (status || !s[OPTION_SYSTEM].given) return status;
    return add_message(talk->conversation, WEIR_ROLE_SYSTEM, str_from(s[OPTION_SYSTEM].text), STR(""));
}

static int answer_once(const Talk *talk, Str prompt) {
    const Call *call = talk->call;
    bool raw = is_on(call, OPTION_RAW);
    if (!raw && !weir_model_get_info(talk->model)->has_chat_template &&
        !call->settings[OPTION_SYSTEM].given && !call->settings[OPTION_TOOLS].given && !count_media(call)) {
        log_line(&console, LOG_WARNING,
                 "this model has no chat template, so it continues the text as with --raw");
        raw = true;
    }
    Answer answer = {0};
    int32_t *tokens = NULL;
    size_t count = 0;
    int status = raw ? tokenize_plain(talk->model, prompt, &tokens, &count) : EXIT_SUCCESS;
    if (!status) status = generate(talk, tokens, count, &answer);
    if (answer.last.finish == WEIR_FINISH_CANCELLED) status = EXIT_FAILURE;
    answer_free(&answer);
    mem_free(tokens);
    return status;
}

int command_run(const Call *call) {
    Talk talk = {call};
    Buffer prompt = {0};
    Error error;
    int status = read_prompt(call, &prompt, &error) ? prepare(&talk) : report_error(&error);
    if (!status && !is_on(call, OPTION_RAW)) status = add_first_message(&talk, buffer_str(&prompt));
    /* For a chat that was only a trial of the files. */
    if (!status && !prompt.data)
        weir_conversation_truncate(talk.conversation, call->settings[OPTION_SYSTEM].given);
    if (!status) status = open_model(call, model_options(call), &talk.model);
    if (!status && weir_session_open(talk.model, &talk.session) != WEIR_OK) status = report_library_error();
    if (!status) status = prompt.data ? answer_once(&talk, buffer_str(&prompt)) : chat(&talk);
    weir_conversation_close(talk.conversation);
    weir_session_close(talk.session);
    weir_model_close(talk.model);
    buffer_free(&talk.schema);
    buffer_free(&prompt);
    return status;
}
