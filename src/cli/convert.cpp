#include <fmt/core.h>

#include "cli/job.hpp"

namespace tessera::cli {

void run_convert(const CommonOptions& common, const ExportOptions& options) {
  require_model_destination(options.out);
  const Job job(common);
  job.launch([&](Rank& rank) {
    const auto model = job.create(rank);
    job.fill(*model);
    job.save(*model, options);

    const std::int64_t parameters = ParameterList(*model).weight_count();
    Record record;
    record.text("out", options.out).text("weights", options.weights).integer("parameters", parameters);
    job.report(rank, record, fmt::format("wrote {} weights as {} to {}\n", parameters, options.weights, options.out));
  });
}

}  // namespace tessera::cli
