export const median = (numbers) => Float64Array.from(numbers).sort()[numbers.length >> 1];
export const whole = (number) => Math.round(number).toLocaleString("en-US");
