# usage: jq -nc -L FOLDER 'include "jobs"; JOB' < INPUT
def filter: inputs | select(.request.status >= 400);

def edited: .total = .price * .quantity | del(.user.email);

def edit: inputs | edited;

def rejects: edit | select(.id % 10 != 0);

def reshape: inputs | {id, path: .request.path, total: (.price * .quantity), user: .user.id};

def aggregate:
  foreach inputs as {user: {$id}, $quantity} ({};
    .[$id] as $total | setpath([$id]; {count: ($total.count + 1), quantity: ($total.quantity + $quantity)});
    .[$id]);
