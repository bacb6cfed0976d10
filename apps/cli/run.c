/* weir run */
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/cli.h"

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

static int answer_once(const Call *call, weir_model *model, weir_session *session,
                       weir_conversation *conversation, Str prompt) {
    bool raw = is_on(call, OPTION_RAW);
    if (!raw && !weir_model_get_info(model)->has_chat_template && !call->settings[OPTION_SYSTEM].given) {
        log_line(&console, LOG_WARNING,
                 "this model has no chat template, so it continues the text as with --raw");
        raw = true;
    }
    Answer answer = {0};
    int32_t *tokens = NULL;
    size_t count = 0;
    int status = raw ? tokenize_plain(model, prompt, &tokens, &count)
                     : add_message(conversation, WEIR_ROLE_USER, prompt, STR(""));
    if (!status) status = generate(call, model, session, raw ? NULL : conversation, tokens, count, &answer);
    if (answer.last.finish == WEIR_FINISH_CANCELLED) status = EXIT_FAILURE;
    answer_free(&answer);
    mem_free(tokens);
    return status;
}

int command_run(const Call *call) {
    const Setting *system = &call->settings[OPTION_SYSTEM], *think = &call->settings[OPTION_THINK];
    Buffer prompt = {0};
    Error error;
    weir_model *model = NULL;
    weir_session *session = NULL;
    weir_conversation *conversation = NULL;
    int status = read_prompt(call, &prompt, &error) ? open_model(call, model_options(call), &model)
                                                    : report_error(&error);
    if (!status &&
        (weir_session_open(model, &session) != WEIR_OK || weir_conversation_open(&conversation) != WEIR_OK))
        status = report_library_error();
    weir_conversation_options how = {sizeof how, think->on ? WEIR_THINKING_ON : WEIR_THINKING_OFF};
    if (!status && think->given) weir_conversation_configure(conversation, &how);
    if (!status && system->given)
        status = add_message(conversation, WEIR_ROLE_SYSTEM, str_from(system->text), STR(""));
    if (!status)
        status = prompt.data ? answer_once(call, model, session, conversation, buffer_str(&prompt))
                             : chat(call, model, session, conversation);
    weir_conversation_close(conversation);
    weir_session_close(session);
    weir_model_close(model);
    buffer_free(&prompt);
    return status;
}
