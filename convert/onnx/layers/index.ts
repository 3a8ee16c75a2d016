// The table of layers that can be exported.

import { arithmetic } from "./arithmetic.js";
import { attention } from "./attention.js";
import { basic } from "./basic.js";
import { images } from "./images.js";
import type { Exporter, Exporters, LayerOptions } from "./layer.js";
import { normalization } from "./normalization.js";
import { pooling } from "./pooling.js";
import { recurrent } from "./recurrent.js";
import { sequences } from "./sequences.js";
import { shapes } from "./shapes.js";

const exporters: Exporters = {
  ...basic,
  ...normalization,
  ...arithmetic,
  ...shapes,
  ...images,
  ...pooling,
  ...sequences,
  ...recurrent,
  ...attention,
};

export const exporterOf = ({ type }: Pick<LayerOptions, "type">): Exporter<LayerOptions> | undefined =>
  Object.hasOwn(exporters, type) ? (exporters[type] as Exporter<LayerOptions>) : undefined;
