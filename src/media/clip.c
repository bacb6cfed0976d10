#include "media/clip.h"

#include <math.h>

#include "base/json.h"
#include "base/size.h"
#include "base/system.h"
#include "media/child.h"
#include "media/ppm.h"

enum {
    MOST_SECONDS = 300,
    MOST_REPORT_BYTES = 1 << 20,
    LONGEST_PPM_HEADER = 32,
    MOST_VIDEO_FRAMES = 1 << 26
};

/* Only containers that hold all of their own data. Playlists could name other files, or hosts. */
#define INPUT_ARGUMENTS                                                                                      \
    "-v", "error", "-protocol_whitelist", "file", "-format_whitelist",                                       \
        "mov,matroska,avi,mpegts,mpeg,flv,ogg,gif,asf", "-max_pixels", "67108864", "-threads", "2", "-i",    \
        CHILD_INPUT

typedef struct Footage {
    Extent size; /* once it is upright */
    double rate;
    uint32_t frames;
} Footage;

/* ffprobe gives numbers and fractions as strings. Zero is none. */
static double stated_number(const Json *stream, const char *key) {
    Str text = json_str(json_get(stream, key));
    size_t slash = MIN(str_find(text, STR("/"), 0), text.size);
    double top, bottom = 1;
    bool ok = parse_double(str_slice(text, 0, slash), &top) &&
              (slash == text.size || parse_double(str_slice(text, slash + 1, text.size), &bottom));
    return ok && bottom > 0 ? top / bottom : 0;
}

static bool read_footage(const Json *stream, Footage *footage, Error *error) {
    /* An edit list may hide some of the packets, and then the stream is shorter than they are. */
    double rate = stated_number(stream, "avg_frame_rate"), frames = stated_number(stream, "nb_read_packets");
    if (rate <= 0) rate = stated_number(stream, "r_frame_rate");
    double shown = round(stated_number(stream, "duration") * rate);
    if (shown >= 1) frames = fmin(frames, shown);
    if (!(rate > 1e-3 && rate < 1e6 && frames >= 1 && frames <= MOST_VIDEO_FRAMES))
        return fail(error, ERROR_INVALID_ARGUMENT, "it holds no video");
    uint64_t width = json_int(json_get(stream, "width"), 0), height = json_int(json_get(stream, "height"), 0);
    const Json *notes = json_get(stream, "side_data_list");
    bool sideways = false;
    for (size_t i = 0; i < json_length(notes); i++)
        sideways |= fmod(fabs(json_number(json_get(json_at(notes, i), "rotation"), 0)), 180) == 90;
    *footage = (Footage){{sideways ? height : width, sideways ? width : height}, rate, (uint32_t)frames};
    return image_check_size(width, height, error);
}

static Child reader_of(const Attachment *video) {
    return (Child){NULL, "ffmpeg", attachment_bytes(video), system_seconds() + MOST_SECONDS};
}

static bool probe(const Attachment *video, Footage *footage, Error *error) {
    Child child = reader_of(video);
    child.arguments = (const char *[]){"ffprobe", INPUT_ARGUMENTS,  "-select_streams",
                                       "V:0",     "-count_packets", "-show_streams",
                                       "-of",     "json",           NULL};
    Buffer text = {0};
    Arena arena = {0};
    const Json *report = NULL;
    bool ok = child_collect(child, MOST_REPORT_BYTES, &text, error) &&
              (report = json_parse(&arena, buffer_str(&text), error)) &&
              read_footage(json_at(json_get(report, "streams"), 0), footage, error);
    arena_free(&arena);
    buffer_free(&text);
    return ok;
}

/* Place i of `count` that are evenly spread from 0 to `last`. */
static double spread(uint32_t i, uint32_t count, double last) {
    return i == 0 ? 0 : i + 1 == count ? last : i * (last / (count - 1));
}

/* Qwen spreads its frames from the first to the last. MiniCPM takes one a second, and from a video with too
 * many seconds for that, spreads them over its tenths of a second. Gemma takes the first of equal runs. */
static void sample(const Tower *t, Footage video, Clip *clip) {
    if (t->style == STYLE_FILLED) {
        clip->count = MIN(video.frames, t->most_frames);
        for (uint32_t i = 0; i < clip->count; i++)
            clip->numbers[i] = (uint32_t)((uint64_t)i * video.frames / clip->count);
        return;
    }
    double seconds = video.frames / video.rate, last = video.frames - 1;
    double wanted = t->style == STYLE_GRID
                        ? fmin(fmax(trunc(seconds * t->frame_rate), t->least_frames), video.frames)
                        : ceil(seconds);
    clip->count = (uint32_t)fmin(wanted, t->most_frames);
    for (uint32_t i = 0; i < clip->count; i++) {
        double time =
            seconds > t->most_frames ? trunc(spread(i, clip->count, trunc(seconds / 0.1) - 1)) / 10 : i;
        clip->numbers[i] = (uint32_t)(t->style == STYLE_GRID ? nearbyint(spread(i, clip->count, last))
                                                             : fmin(time * video.rate, last));
    }
}

/* A balanced sum, since ffmpeg limits the depth of an expression. */
static void write_choice(Buffer *out, const uint32_t *numbers, uint32_t count) {
    if (count == 1) {
        buffer_printf(out, "eq(n,%u)", numbers[0]);
        return;
    }
    buffer_printf(out, "if(lt(n,%u),", numbers[count / 2]);
    write_choice(out, numbers, count / 2);
    buffer_add_byte(out, ',');
    write_choice(out, numbers + count / 2, count - count / 2);
    buffer_add_byte(out, ')');
}

typedef struct Arrival {
    const Tower *tower;
    Clip *clip;
    Buffer pending;
    uint32_t filled;
} Arrival;

static bool take_frames(void *user, Str bytes, Error *error) {
    Arrival *a = user;
    Clip *clip = a->clip;
    Buffer *pending = &a->pending;
    buffer_add(pending, bytes);
    if (pending->failed) return fail_memory(error);
    for (Image image; pending->size > 0;) {
        size_t size = ppm_read(buffer_str(pending), &image);
        if (size ? image_bytes(&image) > (size_t)clip->size.width * clip->size.height * 3
                 : pending->size > LONGEST_PPM_HEADER)
            return fail(error, ERROR_INVALID_ARGUMENT, "its frames are not of the size that it states");
        if (size == 0 || size > pending->size) break;
        for (uint32_t first = a->filled;
             a->filled < clip->count && clip->numbers[a->filled] == clip->numbers[first];)
            if (!frame_open(a->tower, &image, &clip->cut, &clip->frames[a->filled++], error)) return false;
        memmove(pending->data, pending->data + size, pending->size - size);
        buffer_truncate(pending, pending->size - size);
    }
    return true;
}

bool clip_decode(const Tower *tower, Clip *clip, const Attachment *video, Error *error) {
    Child child = reader_of(video);
    Buffer filter = {0};
    buffer_add(&filter, STR("select='"));
    write_choice(&filter, clip->numbers, clip->count);
    buffer_add(&filter,
               STR("',setpts=N/TB")); /* one a second, as the output is, so none is dropped or doubled */
    Arrival arrival = {tower, clip};
    // clang-format off
    child.arguments = (const char *[]){
        "ffmpeg", "-nostdin", INPUT_ARGUMENTS, "-map", "0:V:0", "-filter_threads", "1", "-vf", filter.data,
        "-r", "1", "-pix_fmt", "rgb24", "-c:v", "ppm", "-threads", "1", "-f", "image2pipe", "pipe:1", NULL};
    // clang-format on
    child.take = take_frames;
    child.user = &arrival;
    bool ok = filter.failed ? fail_memory(error) : child_run(&child, error);
    buffer_free(&filter);
    buffer_free(&arrival.pending);
    /* The very last frame often fails to decode in a recording that was simply stopped. */
    if (ok && arrival.filled + 1 == clip->count && arrival.filled > 0) clip->count--;
    return ok && (arrival.filled == clip->count ||
                  fail(error, ERROR_INVALID_ARGUMENT,
                       "it is damaged or cut short: only %u of %u frames could be decoded", arrival.filled,
                       clip->count));
}

static bool plan(const Tower *tower, const Attachment *video, Clip *clip, Error *error) {
    Footage footage;
    clip->numbers = mem_alloc(tower->most_frames, sizeof *clip->numbers);
    clip->frames = mem_alloc(tower->most_frames, sizeof *clip->frames);
    if (!clip->numbers || !clip->frames) return fail_memory(error);
    if (!probe(video, &footage, error)) return false;
    sample(tower, footage, clip);
    clip->rate = footage.rate;
    clip->size = footage.size;
    clip->cut = cut_choose(tower, clip->size, clip->count);
    clip->bytes = clip->count * frame_bytes(&clip->cut, (Extent){0});
    /* The buffer that a frame arrives in grows by doubling. */
    clip->decode_bytes =
        frame_bytes(&clip->cut, clip->size) + (uint64_t)2 * 3 * clip->size.width * clip->size.height;
    return true;
}

static Clip *clip_new(const Attachment *source, Error *error) {
    Clip *clip = mem_alloc(1, sizeof *clip);
    if (!clip) return (void)fail_memory(error), NULL;
    atomic_init(&clip->holders, 1);
    clip->digest = source->digest;
    return clip;
}

Clip *clip_open(const Tower *tower, const Attachment *video, Error *error) {
    Clip *clip = clip_new(video, error);
    if (clip && plan(tower, video, clip, error)) return clip;
    clip_release(clip);
    return NULL;
}

Clip *clip_of_sound(const Attachment *audio, uint64_t limit, Error *error) {
    Clip *clip = clip_new(audio, error);
    if (clip && sound_decode(attachment_bytes(audio), limit, &clip->sound, error))
        return clip->bytes = clip->sound.count * sizeof(float), clip;
    clip_release(clip);
    return NULL;
}

Clip *clip_hold(Clip *clip) {
    clip->holders++;
    return clip;
}

void clip_release(Clip *clip) {
    if (!clip || --clip->holders > 0) return;
    for (uint32_t i = 0; i < clip->count; i++) frame_free(&clip->frames[i]);
    mem_free(clip->sound.samples);
    mem_free(clip->frames);
    mem_free(clip->numbers);
    mem_free(clip);
}
