export { blameFile, hasCode, regularFileSize } from "../files/index.js";
