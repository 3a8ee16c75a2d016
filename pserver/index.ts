export { ParameterClient } from "./client.js";
export { LocalUpdater } from "./local-updater.js";
export { MAX_TRAINERS } from "./membership.js";
export { RemoteUpdater } from "./remote-updater.js";
export { serve } from "./server.js";
export type { Intent, StatePiece, TrainerUpdater } from "./updater.js";
export { rowsInPiece } from "./remote-tables.js";
export { LocalTables, type Tables, type Usage, type View } from "./tables.js";
