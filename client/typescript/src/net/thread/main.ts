/** The network thread's program. The build makes a string of it, in `../thread-source.ts`. */

import { type MessagePort, workerData } from "node:worker_threads";
import { serve } from "./serve.js";

serve(workerData as MessagePort);
