//# recurrent
// Where a row of an input starts. A replay reads the log.
fn row_at(input: u32, logged: u32, width: u32, row: u32) -> u32 {
    return select(logged + batch.replayed_row * width, input, batch.replayed_row == NONE) + row * width;
}

//# conv
// A workgroup takes 32 channels along one sequence, eight rows at a time. The state is [tap][channel].
const KEPT = TAPS - 1u;

// Counted from the oldest input that the state has.
fn input(s: Sequence, place: u32, channel: u32) -> f32 {
    if place >= KEPT { return load(row_at(at.x, at.x_log, WIDTH, s.first_row + place - KEPT) + channel); }
    return select(0.0, bitcast<f32>(state[(s.slot * KEPT + place) * WIDTH + channel]), s.index > 0u);
}

@compute @workgroup_size(32, 1, 8)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(global_invocation_id) id: vec3u) {
    let s = sequence(group.y);
    for (var r = id.z; id.x < WIDTH && r < s.rows; r += 8u) {
        var sum = select(0.0, vectors[at.bias + id.x], has_bias);
        for (var tap = 0u; tap < TAPS; tap++) { sum += vectors[at.weight + id.x * TAPS + tap] * input(s, r + tap, id.x); }
        store(at.out + (s.first_row + r) * WIDTH + id.x, activate(sum, ACTIVATION));
    }
    storageBarrier();
    if id.x >= WIDTH || id.z > 0u { return; }
for (var place = 0u; !s.tentative && place < KEPT; place++) {
        state[(s.slot * KEPT + place) * WIDTH + id.x] = bitcast<u32>(input(s, s.rows + place, id.x));
    }
}

//# scan
// The delta rule or Mamba's scan, along one sequence. A workgroup has LINES lines of a head's state, each of which gives
// one output, and a thread holds a slice of sixteen keys of one. In a slot the state is [head][key][output].
const QUADS = (KEY_WIDTH + 3u) / 4u;
const SLICES = (KEY_WIDTH + 15u) / 16u;
const THREADS = LINES * SLICES;
const RUNS = (VALUE_WIDTH + LINES - 1u) / LINES;
const STAGED_ROWS = clamp(48u / SLICES, 1u, 8u);

// These are [row][quad], and then [row][line].
var<workgroup> keys: array<vec4f, STAGED_ROWS * SLICES * 4u>;
var<workgroup> queries: array<vec4f, STAGED_ROWS * SLICES * 4u>;
var<workgroup> decays: array<vec4f, STAGED_ROWS * SLICES * 4u>;
var<workgroup> arrivals: array<vec2f, STAGED_ROWS * LINES>;
// Each slice's share of a Dots, for an even row and for an odd one.
var<workgroup> line_dots: array<vec2f, 2u * THREADS>;
var<workgroup> row_dots: array<vec3f, 2u * SLICES>;

struct Dots {
    line: vec2f,  // of the decayed line, with the key and with the query
    row: vec3f,   // key with key, query with query, and key with query
}

fn x_at(row: u32, column: u32) -> f32 {
    return load(row_at(at.x, at.x_log, X_WIDTH, row) + column);
}

fn key_or_zeros(row: u32, head: u32, i: u32) -> vec3f {
    return select(vec3f(), key_query_decay(row, head, min(i, KEY_WIDTH - 1u)), i < KEY_WIDTH);
}

fn stage(first_row: u32, rows: u32, head: u32, first_output: u32, t: u32) {
    workgroupBarrier();
    for (var i = t; i < rows * SLICES * 4u; i += THREADS) {
        let row = first_row + i / (SLICES * 4u);
        let key = i % (SLICES * 4u) * 4u;
        let lines = transpose(mat4x3f(key_or_zeros(row, head, key), key_or_zeros(row, head, key + 1u),
                                      key_or_zeros(row, head, key + 2u), key_or_zeros(row, head, key + 3u)));
        keys[i] = lines[0];
        queries[i] = lines[1];
        decays[i] = lines[2];
    }
    for (var i = t; i < rows * LINES; i += THREADS) {
        arrivals[i] = arrival(first_row + i / LINES, head, min(first_output + i % LINES, VALUE_WIDTH - 1u));
    }
    workgroupBarrier();
}

fn dot16(a: mat4x4f, b: mat4x4f) -> f32 {
    return dot(a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3], vec4f(1.0));
}

fn whole_dots(held: mat4x4f, key: mat4x4f, query: mat4x4f, side: u32, t: u32) -> Dots {
    line_dots[side * THREADS + t] = vec2f(dot16(held, key), dot16(held, query));
    if t % LINES == 0u { row_dots[side * SLICES + t / LINES] = vec3f(dot16(key, key), dot16(query, query), dot16(key, query)); }
    workgroupBarrier();
    var dots = Dots();
    for (var slice = 0u; slice < SLICES; slice++) {
        dots.line += line_dots[side * THREADS + slice * LINES + t % LINES];
        dots.row += row_dots[side * SLICES + slice];
    }
    return dots;
}

fn load_quad(line: u32, quad: u32) -> vec4f {
    if quad >= QUADS { return vec4f(); }
    let w = line + (4u * quad + vec4u(0u, 1u, 2u, 3u)) * VALUE_WIDTH;
    return bitcast<vec4f>(vec4u(state[w.x], state[w.y], state[w.z], state[w.w]));
}

fn store_quad(line: u32, quad: u32, four: vec4f) {
    if quad >= QUADS { return; }
    let w = line + (4u * quad + vec4u(0u, 1u, 2u, 3u)) * VALUE_WIDTH;
    let bits = bitcast<vec4u>(four);
    state[w.x] = bits.x;
    state[w.y] = bits.y;
    state[w.z] = bits.z;
    state[w.w] = bits.w;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let s = sequence(id.y);
    let head = id.x / RUNS;
    let output = id.x % RUNS * LINES + t % LINES;
    let line = (s.slot * HEADS + head) * 4u * QUADS * VALUE_WIDTH + output;
    let quad = t / LINES * 4u;
    var held = mat4x4f();
    if output < VALUE_WIDTH && s.index > 0u {
        held = mat4x4f(load_quad(line, quad), load_quad(line, quad + 1u), load_quad(line, quad + 2u), load_quad(line, quad + 3u));
    }
    for (var r = 0u; r < s.rows; r++) {
        if r % STAGED_ROWS == 0u { stage(s.first_row + r, min(s.rows - r, STAGED_ROWS), head, id.x % RUNS * LINES, t); }
        let i = r % STAGED_ROWS * SLICES * 4u + quad;
        let key = mat4x4f(keys[i], keys[i + 1u], keys[i + 2u], keys[i + 3u]);
        held = mat4x4f(held[0] * decays[i], held[1] * decays[i + 1u], held[2] * decays[i + 2u], held[3] * decays[i + 3u]);
        let dots = whole_dots(held, key, mat4x4f(queries[i], queries[i + 1u], queries[i + 2u], queries[i + 3u]), r % 2u, t);
        let answer = respond(arrivals[r % STAGED_ROWS * LINES + t % LINES], dots, head);
        held += answer.x * key;
        if t < LINES && output < VALUE_WIDTH { store(at.out + ((s.first_row + r) * HEADS + head) * VALUE_WIDTH + output, answer.y); }
    }
    if output >= VALUE_WIDTH || s.tentative { return; }
    store_quad(line, quad, held[0]);
    store_quad(line, quad + 1u, held[1]);
    store_quad(line, quad + 2u, held[2]);
    store_quad(line, quad + 3u, held[3]);
}

// Each rule has three functions. An arrival is a line's input and its strength. The response to it is how many times the
// key to add to the line, and the line's output after that.
//# delta
fn key_query_decay(row: u32, head: u32, i: u32) -> vec3f {
    let query = select(head / (HEADS / KEY_HEADS), head % KEY_HEADS, TILED) * KEY_WIDTH + i;
    let own = select(head, head * KEY_WIDTH + i, BY_CHANNEL);
    let a = load(row_at(at.a, at.a_log, HEADS * select(1u, KEY_WIDTH, BY_CHANNEL), row) + own) + vectors[at.bias + own];
    let rate = vectors[at.rate + head];
    let decay = power(select(rate * softplus(a), FLOOR * sigmoid(-rate * a), FLOOR != 0.0));
    return vec3f(x_at(row, KEY_HEADS * KEY_WIDTH + query), x_at(row, query), decay);
}

fn arrival(row: u32, head: u32, output: u32) -> vec2f {
    let value = x_at(row, 2u * KEY_HEADS * KEY_WIDTH + head * VALUE_WIDTH + output);
    return vec2f(value, sigmoid(load(row_at(at.b, at.b_log, HEADS, row) + head)));
}

fn respond(own: vec2f, dots: Dots, head: u32) -> vec2f {
    let factors = inverseSqrt(dots.row.xy + EPSILON);
    let amount = own.y * (own.x - factors.x * dots.line.x) * factors.x;
    return vec2f(amount, (dots.line.y + amount * dots.row.z) * factors.y / sqrt(f32(KEY_WIDTH)));
}

//# mamba
fn step_of(row: u32, head: u32) -> f32 {
    return softplus(load(row_at(at.a, at.a_log, HEADS, row) + head) + vectors[at.bias + head]);
}

fn key_query_decay(row: u32, head: u32, i: u32) -> vec3f {
    let key = HEADS * VALUE_WIDTH + head / (HEADS / KEY_HEADS) * KEY_WIDTH + i;
    return vec3f(x_at(row, key), x_at(row, key + KEY_HEADS * KEY_WIDTH), power(vectors[at.rate + head] * step_of(row, head)));
}

fn arrival(row: u32, head: u32, output: u32) -> vec2f {
    return vec2f(x_at(row, head * VALUE_WIDTH + output), step_of(row, head));
}

fn respond(own: vec2f, dots: Dots, head: u32) -> vec2f {
    return vec2f(own.x * own.y, dots.line.y + own.x * (own.y * dots.row.z + vectors[at.skip + head]));
}
