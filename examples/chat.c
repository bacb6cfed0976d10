/* example-chat MODEL QUESTION: streams one answer from a GGUF file or a checkpoint folder. */
#include <stdio.h>
#include <string.h>

#include <weir.h>

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: example-chat MODEL QUESTION\n", stderr);
        return 2;
    }
    weir_model *model = NULL;
    weir_session *session = NULL;
    weir_conversation *conversation = NULL;
    weir_message question = {sizeof question, WEIR_ROLE_USER, {argv[2], strlen(argv[2])}};
    weir_generate_options options = {sizeof options, .max_tokens = 256};

    bool failed = weir_model_open(argv[1], NULL, &model) || weir_session_open(model, &session) ||
                  weir_conversation_open(&conversation) || weir_conversation_add(conversation, &question) ||
                  weir_session_chat(session, conversation, &options);

    const weir_event *event;
    while (!failed && !(failed = weir_session_next(session, &event)) && event->kind != WEIR_EVENT_DONE) {
        if (event->kind == WEIR_EVENT_TEXT) fwrite(event->text.data, 1, event->text.size, stdout);
        fflush(stdout);
    }
    putchar('\n');
    if (failed) fprintf(stderr, "%s\n%s\n", weir_last_error()->message, weir_last_error()->remedy);

    weir_conversation_close(conversation);
    weir_session_close(session);
    weir_model_close(model);
    return failed;
}
