/** Adds `value` to the list under `key`, which it creates if need be. Returns that list. */
export function appendTo<Key, Value>(lists: Map<Key, Value[]>, key: Key, value: Value): Value[] {
  let list = lists.get(key);
  if (list) list.push(value);
  else lists.set(key, (list = [value]));
  return list;
}
