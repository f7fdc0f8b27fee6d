/* Walks files, and whatever is packed inside them, and frames their content into batches. */
#include "reader/reader.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "reader/framer.h"

enum { MOST_PACKINGS = 8, SMALLEST_READ = 16 << 10 };

typedef struct {
  ls_stream *stream;
  size_t outer_name; /* the length of the entry's name outside this stream */
} level;

struct ls_reader {
  ls_job *job;
  ls_batch *parent;
  ls_read_options options;
  ls_envelope envelope; /* the model for each file and entry */

  char **paths;
  uint32_t path_count, next_path;
  int64_t position;
  int stop_pipe[2];
  atomic_bool stopping;
  ls_source_outcome outcome;

  level stack[MOST_PACKINGS + 2]; /* a file, what unpacks it, and a change of encoding */
  unsigned depth;
  enum { BETWEEN, OPENED, FRAMING } state; /* of the content on top */
  ls_arena entry;                          /* its name, as the open piece */

  ls_framer framer;
  ls_slice unread;  /* text that an earlier batch left unframed, to be read again */
  ls_arena carried; /* which holds it */
  size_t read_size;
};

static ls_reader *new_reader(const ls_read_options *options) {
  ls_reader *reader = ls_allocate(sizeof *reader);
  reader->options = *options;
  reader->framer.options = &reader->options;
  reader->stop_pipe[0] = reader->stop_pipe[1] = -1;
  reader->read_size = LS_BATCH_BYTES;
  return reader;
}

static void push(ls_reader *reader, ls_stream *stream) {
  reader->stack[reader->depth++] = (level){stream, ls_arena_open_length(&reader->entry)};
}

static void pop_to(ls_reader *reader, unsigned depth) {
  while (reader->depth > depth) ls_stream_free(reader->stack[--reader->depth].stream);
}

static ls_stream *top(const ls_reader *reader) { return reader->stack[reader->depth - 1].stream; }

static ls_reader *new_reader_of_paths(ls_job *job, const ls_read_options *options,
                                      const char **paths, uint32_t count) {
  ls_reader *reader = new_reader(options);
  reader->job = job;
  reader->envelope.attempt = 1;
  reader->paths = ls_allocate((count + 1) * sizeof(char *));
  for (; reader->path_count < count; paths++)
    reader->paths[reader->path_count++] = ls_copy_string(*paths);
  return reader;
}

static void begin_next_path(ls_reader *reader, ls_stream *stream) {
  reader->envelope.path = ls_slice_of(reader->paths[reader->next_path++]);
  push(reader, stream);
  reader->state = OPENED;
}

ls_reader *ls_reader_of_files(ls_job *job, const ls_read_options *options, const char **paths,
                              uint32_t count) {
  ls_reader *reader = new_reader_of_paths(job, options, paths, count);
  if (pipe2(reader->stop_pipe, O_CLOEXEC) != 0) ls_out_of("file descriptors");
  return reader;
}

ls_reader *ls_reader_of_stream(ls_job *job, const ls_read_options *options, const char *path,
                               ls_stream *stream) {
  ls_reader *reader = new_reader_of_paths(job, options, &path, 1);
  reader->read_size = SMALLEST_READ; /* a batch is charged for all of it, and many are tiny */
  begin_next_path(reader, stream);
  return reader;
}

ls_reader *ls_reader_of_record(ls_batch *parent, const ls_read_options *options,
                               const ls_record *record) {
  ls_reader *reader = new_reader(options);
  reader->parent = parent;
  reader->envelope = *record->envelope;
  reader->envelope.part_count = reader->envelope.rail = 0;
  reader->framer.model = *record;
  reader->framer.model.gathered = false;
  reader->framer.model.origin = record->origin ? record->origin : record;
  reader->read_size = SMALLEST_READ;
  ls_slice entry = record->envelope->entry;
  if (entry.data) ls_arena_put(&reader->entry, entry.data, entry.length);
  push(reader, ls_open_memory((ls_slice){record->data, record->length}));
  reader->state = OPENED;
  return reader;
}

void ls_reader_stop(ls_reader *reader) {
  if (atomic_exchange(&reader->stopping, true) || reader->stop_pipe[1] < 0) return;
  close(reader->stop_pipe[1]);
  reader->stop_pipe[1] = -1;
}

bool ls_reader_has_ended(const ls_reader *reader) {
  return reader->depth == 0 && reader->next_path == reader->path_count;
}

bool ls_reader_has_left_out(const ls_reader *reader) { return reader->framer.has_left_out; }

int ls_reader_outcome(const ls_reader *reader) { return reader->outcome; }

int64_t ls_reader_position(const ls_reader *reader) { return reader->position; }

char ls_reader_separator(const ls_reader *reader) { return reader->framer.csv.separator; }

const ls_slice *ls_reader_column(const ls_reader *reader, uint32_t n) {
  const ls_csv_framing *csv = &reader->framer.csv;
  return n < csv->column_count && !csv->refused ? &csv->columns[n] : NULL;
}

void ls_reader_free(ls_reader *reader) {
  pop_to(reader, 0);
  for (uint32_t i = 0; i < reader->path_count; i++) free(reader->paths[i]);
  for (size_t i = 0; i < LS_COUNT(reader->stop_pipe); i++) {
    if (reader->stop_pipe[i] >= 0) close(reader->stop_pipe[i]);
  }
  free(reader->paths);
  ls_framer_free(&reader->framer);
  ls_arena_free(&reader->entry);
  ls_arena_free(&reader->carried);
  free(reader);
}

/* ---- Positions and failures ---- */

/* Text is read straight into the batch, where it waits as the open piece until it is framed. */
static ls_arena *pending_of(ls_reader *reader) { return &ls_body(reader->framer.batch)->values; }

static void stamp(ls_reader *reader) {
  ls_batch *batch = reader->framer.batch;
  ls_envelope *envelope = ls_batch_envelope(batch, &reader->envelope);
  uint32_t length = (uint32_t)ls_arena_open_length(&reader->entry);
  ls_batch_store(batch, &envelope->entry, length > 0 ? reader->entry.open : NULL, length);
  if (!reader->parent)
    ls_batch_store(batch, &envelope->path, envelope->path.data, envelope->path.length);
  reader->framer.model.envelope = envelope;
}

static void shorten_entry(ls_reader *reader, size_t length) {
  if (reader->entry.open) reader->entry.next = reader->entry.open + length;
}

static void end_on_stop(ls_reader *reader) {
  bool holds_text = reader->depth > 0 && ls_file_is_live(reader->stack[0].stream) &&
                    ls_arena_open_length(pending_of(reader)) > 0;
  reader->outcome = holds_text ? LS_STOPPED_MID_MESSAGE : LS_STOPPED;
  ls_arena_discard(pending_of(reader));
  reader->unread.length = 0;
  reader->state = BETWEEN;
  reader->next_path = reader->path_count;
  pop_to(reader, 0);
}

/* Adds a failure for the lowest stream that has a problem, with the text that it leaves unframed,
 * and gives up all that depends on it. With none, the reader was stopped. */
static void give_up(ls_reader *reader) {
  unsigned cause = 0;
  while (cause < reader->depth && !reader->stack[cause].stream->problem[0]) cause++;
  reader->state = BETWEEN;
  if (cause == reader->depth) {
    end_on_stop(reader);
    return;
  }
  ls_stream *stream = reader->stack[cause].stream;
  stamp(reader);
  ls_slice unframed = ls_arena_close(pending_of(reader));
  ls_framer_fail(&reader->framer, unframed, ls_slice_of(stream->problem), true);
  pop_to(reader, cause + stream->entry_only);
}

/* ---- Walking ---- */

/* What macOS adds to archives beside the user's files. */
static bool is_litter(const char *name) {
  const char *slash = strrchr(name, '/');
  const char *base = slash ? slash + 1 : name;
  return base[0] == '.' && (base[1] == '_' || strcmp(base, ".DS_Store") == 0);
}

/* Opens the next entry or file. Returns false when there is none. */
static bool open_next(ls_reader *reader) {
  reader->framer.model.line = 0;
  while (reader->depth > 0 && !top(reader)->type->next_entry) pop_to(reader, reader->depth - 1);
  if (reader->depth == 0) {
    if (reader->next_path == reader->path_count) return false;
    const char *path = reader->paths[reader->next_path];
    shorten_entry(reader, 0);
    begin_next_path(reader, ls_open_file(path, reader->stop_pipe[0], &reader->position));
    return true;
  }

  size_t outer_name = reader->stack[reader->depth - 1].outer_name;
  shorten_entry(reader, outer_name);
  const char *name = ls_stream_next_entry(top(reader));
  if (!name && top(reader)->state == LS_BROKEN) {
    give_up(reader);
  } else if (!name) {
    pop_to(reader, reader->depth - 1);
  } else if (!is_litter(name)) {
    if (outer_name > 0) ls_arena_put_char(&reader->entry, '/');
    ls_arena_put(&reader->entry, name, strlen(name));
    reader->state = OPENED;
  }
  return true;
}

static void begin_text(ls_reader *reader) {
  ls_slice head = ls_stream_peek(top(reader), 1);
  if (head.length > 0 && (unsigned char)head.data[0] >= 0xEF) head = ls_stream_peek(top(reader), 3);
  if (head.length >= 3 && memcmp(head.data, "\xEF\xBB\xBF", 3) == 0) {
    ls_stream_skip(top(reader), 3);
  } else if (ls_has_utf16_mark(head)) {
    push(reader, ls_open_recoded(top(reader), "UTF-16"));
  } else if (reader->options.encoding[0]) {
    push(reader, ls_open_recoded(top(reader), reader->options.encoding));
  }
}

/* The entry's name, or else the file's. */
static const char *content_name(ls_reader *reader) {
  if (ls_arena_open_length(&reader->entry) == 0)
    return reader->parent ? "" : reader->envelope.path.data;
  *ls_arena_reserve(&reader->entry, 1) = '\0';
  return reader->entry.open;
}

/* Peels one packing off what was opened, or begins to frame it. */
static void unpack(ls_reader *reader) {
  ls_stream *unpacked = ls_open_unpacked(top(reader));
  if (unpacked) {
    push(reader, unpacked);
    if (unpacked->type->next_entry) reader->state = BETWEEN;
    if (reader->depth <= MOST_PACKINGS + 1) return;
    ls_stream_fail(unpacked, "it is packed more deeply than the limit of %d layers", MOST_PACKINGS);
    give_up(reader);
    return;
  }
  if (reader->options.format != LS_AS_BYTES) begin_text(reader);
  ls_framer_begin(&reader->framer, content_name(reader));
  stamp(reader);
  reader->state = FRAMING;
}

/* ---- Framing ---- */

/* Whether a read could block for long. */
static bool would_wait(ls_reader *reader, int milliseconds) {
  if (reader->depth == 0 || !ls_file_is_live(reader->stack[0].stream)) return false;
  if (reader->unread.length > 0) return false;
  for (unsigned i = 0; i < reader->depth; i++) {
    const ls_stream *stream = reader->stack[i].stream;
    if (stream->ahead_start < stream->ahead_end) return false;
  }
  return !ls_file_is_ready(reader->stack[0].stream, milliseconds);
}

static ssize_t read_text(ls_reader *reader, char *into, size_t room) {
  if (reader->unread.length > 0) return ls_slice_take(&reader->unread, into, room);
  return ls_stream_read(top(reader), into, room);
}

/* Reads about `room` bytes, and returns as the last read did. A message that outgrows a batch is
 * framed from its start each time, so then this reads until it has doubled, or for as long as
 * framing it would take: the work stays linear. */
static ssize_t read_more(ls_reader *reader, size_t room) {
  ls_arena *pending = pending_of(reader);
  size_t had = ls_arena_open_length(pending);
  size_t past_limit = (size_t)reader->options.max_message + SMALLEST_READ;
  size_t goal = had + LS_MAX(room, LS_MIN(had, past_limit - LS_MIN(past_limit, had)));
  ssize_t count;
  do {
    size_t wanted = goal - ls_arena_open_length(pending);
    count = read_text(reader, ls_arena_reserve(pending, wanted), wanted);
    if (count > 0) pending->next += count;
  } while (count > 0 && ls_arena_open_length(pending) + SMALLEST_READ / 2 < goal &&
           !would_wait(reader, (int)(had >> 18)));
  return count;
}

/* Returns how much text it used up. */
static size_t frame_more(ls_reader *reader, size_t room) {
  ssize_t count = read_more(reader, room);
  ls_arena *pending = pending_of(reader);
  *ls_arena_reserve(pending, 1) = '\0';
  ls_slice text = {pending->open, (uint32_t)ls_arena_open_length(pending)};
  reader->framer.cut_off = count < 0;
  size_t used = reader->framer.frame(&reader->framer, text, count == 0);
  pending->open += used;
  if (ls_framer_is_full(&reader->framer)) return used;
  if (count < 0) give_up(reader);
  if (count == 0) {
    ls_arena_close(pending); /* so that a newline follows the last record */
    reader->state = BETWEEN;
  }
  return used;
}

static ls_batch *begin_batch(ls_reader *reader) {
  ls_batch *batch = reader->parent ? ls_batch_derive(reader->parent) : ls_batch_new(reader->job, 0);
  ls_body(batch)->mixed |= reader->parent != NULL; /* its serials are not its source's */
  reader->framer.batch = batch;
  if (!reader->parent) reader->envelope.time = ls_now();
  pending_of(reader)->first_size = reader->read_size + SMALLEST_READ;
  if (reader->state == FRAMING) stamp(reader);
  return batch;
}

/* Gives back what is not framed. If more is unread, that is where it came from. */
static ls_batch *end_batch(ls_reader *reader) {
  ls_arena *pending = pending_of(reader);
  ls_slice unframed = {pending->open, (uint32_t)ls_arena_open_length(pending)};
  ls_slice *unread = &reader->unread;
  if (unread->length > 0) {
    *unread = (ls_slice){unread->data - unframed.length, unread->length + unframed.length};
  } else {
    ls_arena_reset(&reader->carried);
    *unread = ls_arena_copy(&reader->carried, unframed);
  }
  return reader->framer.batch;
}

/* Sizes reads so that a batch of tiny lines holds about as many as a batch should. */
static void adapt_read_size(ls_reader *reader, size_t bytes, double lines) {
  double fitting = (double)bytes / LS_MAX(lines, 1) * LS_BATCH_RECORDS * 3 / 4;
  if (reader->options.batch_bytes) fitting = LS_MIN(fitting, reader->options.batch_bytes);
  reader->read_size = (size_t)LS_MAX(SMALLEST_READ, LS_MIN(fitting, LS_BATCH_BYTES));
}

/* A pipe stops at its next read instead, so that all it has given so far is framed. */
static bool must_stop(ls_reader *reader) {
  if (!atomic_load(&reader->stopping)) return false;
  return reader->depth > 0 ? !ls_file_is_live(reader->stack[0].stream)
                           : reader->next_path < reader->path_count;
}

ls_batch *ls_reader_next(ls_reader *reader) {
  ls_batch *batch = begin_batch(reader);
  double first_line = reader->framer.model.line;
  size_t used = 0;
  for (bool more = true; more;) {
    bool is_full = ls_framer_is_full(&reader->framer);
    size_t room = reader->read_size - LS_MIN(used, reader->read_size);
    if (batch->count > 0 && (is_full || room < SMALLEST_READ / 2 || would_wait(reader, 0))) break;
    if (batch->count == 0 && (is_full || used > LS_BATCH_BYTES)) { /* all in it was skipped */
      ls_batch_settle(end_batch(reader));
      batch = begin_batch(reader);
      used = 0;
    } else if (must_stop(reader)) {
      end_on_stop(reader);
    } else if (reader->state == BETWEEN) {
      more = open_next(reader);
    } else if (reader->state == OPENED) {
      unpack(reader);
    } else {
      used += frame_more(reader, LS_MAX(room, SMALLEST_READ / 2));
    }
  }
  adapt_read_size(reader, used, LS_MAX(reader->framer.model.line - first_line, batch->count));
  end_batch(reader);
  if (batch->count > 0) return batch;
  ls_batch_settle(batch);
  return NULL;
}
