background: >
  Prices on the electricity market of New South Wales, Australia, follow supply and demand, and
  transfers to and from Victoria damp them. Each row is half an hour between 1996 and 1998. The
  publisher rescaled most columns so that the smallest value is 0 and the largest is 1.
goal: Predict whether the price in New South Wales is above or below its mean of the last 24 hours.
columns:
  date: {meaning: The date, unit: rescaled to between 0 and 1}
  day: {meaning: Day of the week, unit: 1 to 7}
  period: {meaning: The half hour of the day, unit: rescaled to between 0 and 1}
  nswprice: {meaning: Price of electricity in New South Wales, unit: rescaled to between 0 and 1}
  nswdemand: {meaning: Demand for electricity in New South Wales, unit: rescaled to between 0 and 1}
  vicprice: {meaning: Price of electricity in Victoria, unit: rescaled to between 0 and 1}
  vicdemand: {meaning: Demand for electricity in Victoria, unit: rescaled to between 0 and 1}
  transfer: {meaning: Scheduled transfer between the two states, unit: rescaled to between 0 and 1}
