# Rscript regression.R FILE: aod's model and null for each series of a long table with h, n, group and series.
suppressMessages(library(aod))
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1])
test <- function(one) {
  full <- betabin(cbind(h, n - h) ~ group, ~1, data = one, warnings = FALSE)
  null <- betabin(cbind(h, n - h) ~ 1, ~1, data = one, warnings = FALSE)
  c(full@param[2], pchisq(2 * (full@logL - null@logL), 1, lower.tail = FALSE))
}
series <- split(rows, rows$series)
invisible(test(series[[1]]))
seconds <- system.time(found <- suppressWarnings(sapply(series, test)))[["elapsed"]]
write.csv(data.frame(estimate = found[1, ], p_value = found[2, ], seconds = seconds), stdout(), row.names = FALSE)
