/* What a fold or a cache has in all of the store's tables. */
#include "store/store.h"

/* A fold owns positions and receipts in its inputs, and its outbox is an input with its name. */
static void disown(ls_sql *sql, ls_change *change, const ls_edit *edit) {
  const char *text =
      "SELECT EXISTS (SELECT 1 FROM entries WHERE space = ?1) OR "
      "EXISTS (SELECT 1 FROM positions WHERE ?1 IN (input, owner))";
  change->result = (double)ls_sql_integer(ls_sql_rows(sql, text, "t", edit->input), 0);
  ls_sql_rows(sql, "DELETE FROM positions WHERE ? IN (input, owner)", "t", edit->input);
  ls_sql_rows(sql, "DELETE FROM receipts WHERE owner = ?", "t", edit->input);
}

void ls_change_delete_state(ls_change *change, const char *name) {
  ls_change_edit(change, (ls_edit){.apply = disown, .input = name});
  ls_change_clear(change, name);
  ls_change_drop(change, name);
}
