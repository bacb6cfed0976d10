/* The chat in a terminal. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/editor.h"

static const char chat_help[] = "/clear          start again\n"
                                "/undo           take back the last exchange\n"
                                "/think on|off   whether the model reasons first\n"
                                "/exit           leave; so does Ctrl-D\n"
                                "Ctrl-C ends a reply. A line that ends in \\ goes on to the next.\n";

typedef struct Chat {
    const Call *call;
    weir_model *model;
    weir_session *session;
    weir_conversation *conversation;
    size_t opening, messages; /* the system message, if any; and all of them */
} Chat;

static LineStatus read_message(Buffer *message) {
    LineStatus status;
    buffer_truncate(message, 0);
    while ((status = editor_read(message->size ? "... " : ">>> ", message)) == LINE_READ &&
           str_ends(buffer_str(message), STR("\\\n"))) {
        buffer_truncate(message, message->size - 2);
        buffer_add_byte(message, '\n');
    }
    if (status != LINE_READ) fputc('\n', stderr);
    return status;
}

static void keep_messages(Chat *chat, size_t count) {
    chat->messages = count;
    weir_conversation_truncate(chat->conversation, count);
}

/* Returns whether the line was a command. Other lines may start with a slash too, as paths do. */
static bool obey(Chat *chat, Str line) {
    bool think = str_is(line, "/think on") || str_is(line, "/think");
    if (str_is(line, "/clear"))
        keep_messages(chat, chat->opening);
    else if (str_is(line, "/undo"))
        keep_messages(chat, chat->messages > chat->opening ? chat->messages - 2 : chat->opening);
    else if (think || str_is(line, "/think off"))
        weir_conversation_configure(
            chat->conversation, &(weir_conversation_options){sizeof(weir_conversation_options),
                                                             think ? WEIR_THINKING_ON : WEIR_THINKING_OFF});
    else if (str_is(line, "/help") || str_is(line, "/?"))
        fputs(chat_help, stderr);
    else
        return false;
    return true;
}

/* A turn that fails leaves the conversation as it was. */
static void take_turn(Chat *chat, Str text) {
    Answer answer = {0};
    int status = add_message(chat->conversation, WEIR_ROLE_USER, text, STR(""));
    if (!status)
        status = generate(chat->call, chat->model, chat->session, chat->conversation, NULL, 0, &answer);
    if (status && weir_last_error()->status == WEIR_CONTEXT_EXCEEDED && chat->messages > chat->opening)
        fputs("      /undo or /clear makes room.\n", stderr);
    bool answered = !status && answer.last.generated_tokens > 0 &&
                    !add_message(chat->conversation, WEIR_ROLE_ASSISTANT, buffer_str(&answer.text),
                                 buffer_str(&answer.reasoning));
    keep_messages(chat, chat->messages + (answered ? 2 : 0));
    answer_free(&answer);
    fflush(stdout);
    fputc('\n', stderr);
}

int chat(const Call *call, weir_model *model, weir_session *session, weir_conversation *conversation) {
    if (!weir_model_get_info(model)->has_chat_template) {
        Error error;
        error_set(&error, ERROR_TEMPLATE, "%s has no chat template, so it can only continue a text",
                  call->model);
        return report_error(&error);
    }
    size_t opening = call->settings[OPTION_SYSTEM].given;
    Chat state = {call, model, session, conversation, opening, opening};
    Buffer message = {0};
    log_line(&console, LOG_INFO, "type a message, /help, or Ctrl-D to leave");
    catch_interrupts(NULL);
    editor_open();
    for (LineStatus status; (status = read_message(&message)) != LINE_END && !message.failed;) {
        Str line = str_trim(buffer_str(&message));
        if (status == LINE_INTERRUPTED || line.size == 0) continue;
        if (str_is(line, "/exit") || str_is(line, "/quit") || str_is(line, "/bye")) break;
        /* Indentation is part of the message; the line end is not. */
        if (!obey(&state, line))
            take_turn(&state, (Str){message.data, (size_t)(line.data + line.size - message.data)});
    }
    editor_close();
    int status = message.failed ? report_out_of_memory() : EXIT_SUCCESS;
    buffer_free(&message);
    return status;
}
