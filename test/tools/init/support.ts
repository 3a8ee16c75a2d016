// Made-up customers, whose churn follows their plan and their months.
import { range } from "../../../dist/compute/index.js";
import { normals } from "../../gradientmachine/support.js";

export function customers(count: number, seed: string): Record<string, string | number>[] {
  const [first, second, third] = ["a", "b", "c"].map((part) => normals(count, seed + part));
  return range(count).map((row) => {
    const [months, plan] = [Math.round(Math.abs(first[row]) * 20), second[row] > 0 ? "monthly" : "yearly"];
    return {
      customerID: `${seed}-${row}`,
      joined: `2021-${1 + (row % 12)}-${1 + (row % 28)}`,
      months,
      plan,
      bill: (50 + 10 * third[row] + (plan === "monthly" ? 30 : 0)).toFixed(2),
      churn: plan === "monthly" && months < 15 ? "yes" : "no",
    };
  });
}
