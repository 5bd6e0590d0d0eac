background: >
  The bicycle-sharing scheme of Washington, D.C. logged its rentals with the weather in 2011 and
  2012. Each row is one hour.
goal: Predict how many bicycles are rented in the hour.
columns:
  datetime: {meaning: The date and the hour, type: date}
  season: {meaning: Season of the year, categories: [spring, summer, autumn, winter]}
  holiday: {meaning: "1 on a public holiday, else 0", categories: [0, 1]}
  workingday: {meaning: "1 on a day that is neither a weekend nor a holiday, else 0", categories: [0, 1]}
  weather:
    meaning: Kind of weather
    categories:
      - Clear, Few clouds, Partly cloudy, Partly cloudy
      - Mist + Cloudy, Mist + Broken clouds, Mist + Few clouds, Mist
      - Light Snow, Light Rain + Thunderstorm + Scattered clouds, Light Rain + Scattered clouds
      - Heavy Rain + Ice Pallets + Thunderstorm + Mist, Snow + Fog
  temp: {meaning: Air temperature, unit: degrees Celsius}
  atemp: {meaning: The temperature as it feels, unit: degrees Celsius}
  humidity: {meaning: Relative humidity, unit: per cent}
  windspeed: {meaning: Wind speed, unit: km/h}
