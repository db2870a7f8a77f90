import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension DaemonComponents {
    /// The reply to `/metrics`.
    func metrics() async throws -> RawResponse {
        var page = try await status().metrics
        deliveryMetrics.write(to: &page)
        return RawResponse(
            status: 200, headers: [.contentType: PrometheusText.contentType], body: RawBody(Data(page.text.utf8)))
    }
}

extension StatusView {
    /// These have a series even at zero, so that an alert need not tell "none" from "not scraped".
    private static let problemKinds = [
        "blocked_lane", "budget", "dropped", "failed", "failing", "full", "login_needed", "loss", "low_disk", "metered",
        "offline", "paused",
        "portal", "retrying", "silent", "slow", "storage", "throttled", "unknown_upstream", "untrusted",
    ]

    /// Status lists only the worst destinations, which bounds the number of series.
    var metrics: PrometheusText {
        var page = PrometheusText()
        page.add(
            .gauge, "build_info", "The daemon's version and backend.",
            series: [([("version", version), ("backend", storage.backend)], 1)])
        page.add(.gauge, "start_time_seconds", "When the daemon started.", startedAt.milliseconds / 1000)

        page.add(
            .gauge, "jobs", "Stored jobs, by state.",
            series: JobState.allCases.map { ([("state", $0.rawValue)], jobs[keyPath: $0.counter]) })
        page.add(.counter, "jobs_accepted_total", "Jobs accepted since the start.", totals.accepted)
        page.add(.counter, "jobs_delivered_total", "Jobs delivered since the start.", totals.delivered)
        page.add(.counter, "jobs_failed_total", "Jobs that have failed since the start.", totals.failed)
        page.add(.counter, "jobs_refused_total", "Jobs refused for want of room since the start.", totals.refused)
        page.add(.counter, "jobs_dropped_total", "Jobs dropped at max_backlog since the start.", totals.dropped)
        page.add(.counter, "attempts_total", "Attempts spent since the start.", totals.attempts)
        page.add(.gauge, "paused", "Whether all destinations are paused.", paused ? 1 : 0)
        let kinds = Set(Self.problemKinds + problems.map(\.kind)).sorted()
        page.add(
            .gauge, "problems", "Problems that status shows, by kind.",
            series: kinds.map { kind in ([("kind", kind)], problems.count { $0.kind == kind }) })

        func labels(_ destination: Destination, state: String? = nil) -> PrometheusText.Labels {
            [("origin", destination.origin), ("group", destination.group), ("state", state)]
                .compactMap { (name: String, value: String?) in value.map { (name, $0) } }
        }
        page.add(.gauge, "destinations", "Destinations with unfinished jobs or a pause.", destinationCount)
        page.add(
            .gauge, "destination_state", "The state that a destination is in.",
            series: destinations.map { (labels($0, state: $0.state.rawValue), 1) })
        page.add(
            .gauge, "destination_jobs", "A destination's unfinished jobs, by state.",
            series: destinations.flatMap { destination in
                [("waiting", destination.waiting), ("running", destination.running), ("held", destination.held)]
                    .map { (labels(destination, state: $0), $1) }
            })
        page.add(
            .gauge, "destination_backlog_bytes", "The size of a destination's unfinished jobs.",
            series: destinations.map { (labels($0), $0.bytes) })
        page.add(
            .gauge, "destination_oldest_job_age_seconds", "The age of a destination's oldest unfinished job.",
            series: destinations.map { destination in
                (labels(destination), destination.oldestAt.map { max(0, now.milliseconds - $0.milliseconds) / 1000 })
            })

        page.add(.gauge, "storage_bytes", "The size of unfinished and failed jobs.", storage.size)
        page.add(.gauge, "storage_limit_bytes", "The size at which new jobs are refused.", storage.maxSize)
        page.add(.gauge, "delivered_bytes", "What delivered jobs' bodies and responses take.", storage.deliveredSize)
        page.add(.gauge, "disk_free_bytes", "Free space on the store's disk.", storage.diskFree)
        page.add(.gauge, "disk_size_bytes", "The size of the store's disk.", storage.diskSize)
        page.add(.gauge, "link_metered", "Whether the link is metered.", link?.metered == true ? 1 : 0)
        page.add(
            .gauge, "link_used_bytes", "Bytes sent and received while metered, in the budget's period.", link?.used)
        page.add(.gauge, "link_budget_bytes", "The bytes that a metered link may carry in that period.", link?.budget)
        page.add(.gauge, "cache_entries", "Cached responses.", cache.entries)
        page.add(.gauge, "cache_bytes", "The size of the cache.", cache.size)
        page.add(.gauge, "cache_limit_bytes", "The size at which the cache evicts.", cache.maxSize)
        return page
    }
}

/// Builds the body of `/metrics` in Prometheus's text exposition format, version 0.0.4.
struct PrometheusText {
    typealias Labels = [(name: String, value: String)]

    enum MetricType {
        case counter, gauge, histogram
    }

    static let contentType = "text/plain; version=0.0.4; charset=utf-8"

    private(set) var text = ""

    mutating func add(_ kind: MetricType, _ name: String, _ help: String, _ value: Int?) {
        add(kind, name, help, series: [([], value)])
    }

    /// A series without a value is left out, and so is a family without a series.
    mutating func add(_ kind: MetricType, _ name: String, _ help: String, series: [(labels: Labels, value: Int?)]) {
        var written: Set<String> = []
        for case (let labels, let value?) in series {
            let pairs = labels.map { "\($0.name)=\"\(Self.escaped($0.value))\"" }.joined(separator: ",")
            if written.isEmpty { addHeading(kind, name, help) }
            // Two label values can be equal after escaping, and Prometheus rejects a scrape that repeats a series.
            guard written.insert(pairs).inserted else { continue }
            text += "netqueue_\(name)\(pairs.isEmpty ? "" : "{\(pairs)}") \(value)\n"
        }
    }

    mutating func add(_ name: String, _ help: String, histogram: Histogram) {
        addHeading(.histogram, name, help)
        var count = 0
        for (bound, inBucket) in zip(Histogram.bounds.map { "\($0)" } + ["+Inf"], histogram.counts) {
            count += inBucket
            text += "netqueue_\(name)_bucket{le=\"\(bound)\"} \(count)\n"
        }
        text += "netqueue_\(name)_sum \(histogram.sum)\nnetqueue_\(name)_count \(count)\n"
    }

    private mutating func addHeading(_ kind: MetricType, _ name: String, _ help: String) {
        text += "# HELP netqueue_\(name) \(help)\n# TYPE netqueue_\(name) \(kind)\n"
    }

    private static func escaped(_ value: String) -> String {
        value.printable.fields(separatedBy: "\\").joined(separator: "\\\\")
            .fields(separatedBy: "\"").joined(separator: "\\\"")
    }
}
