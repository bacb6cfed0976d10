/* --image, --video, --audio and --pdf */
#include <stdlib.h>

#include "base/size.h"
#include "cli/talk.h"

static const struct {
    OptionId option;
    weir_media_kind kind;
} kinds[] = {{OPTION_PDF, WEIR_MEDIA_PDF},
             {OPTION_VIDEO, WEIR_MEDIA_VIDEO},
             {OPTION_IMAGE, WEIR_MEDIA_IMAGE},
             {OPTION_AUDIO, WEIR_MEDIA_AUDIO}};

size_t count_media(const Call *call) {
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) count += call->settings[kinds[i].option].count;
    return count;
}

static int add_file(weir_conversation *conversation, weir_media_kind kind, const char *path, Str then) {
    Buffer bytes = {0};
    Error error;
    int status = read_bytes(path, &bytes, &error) ? EXIT_SUCCESS : report_error(&error);
    weir_media media = {sizeof media, kind,         bytes.data,
                        bytes.size,   .name = path, .then = {then.data, then.size}};
    if (!status && weir_conversation_add_media(conversation, &media) != WEIR_OK)
        status = report_library_error();
    buffer_free(&bytes);
    return status;
}

int add_first_message(const Talk *talk, Str text) {
    size_t left = count_media(talk->call);
    int status = add_message(talk->conversation, WEIR_ROLE_USER, left ? STR("") : text, STR(""));
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const Setting *files = &talk->call->settings[kinds[i].option];
        for (size_t k = 0; !status && k < files->count; k++)
            status = add_file(talk->conversation, kinds[i].kind, files->texts[k], --left ? STR("") : text);
    }
    return status;
}
