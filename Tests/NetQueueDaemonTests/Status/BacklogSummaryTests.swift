import NetQueueCore
import Testing

@testable import NetQueueDaemon
@testable import NetQueueJobs

@Suite struct BacklogSummaryTests {
    @Test func manyDestinationsAreCountedAndOnlyTheWorstKept() {
        var counts = JobCounts()
        let origin = Origin(isSecure: true, host: "shop.example")
        for group in 1...500 {
            for identity in [nil, Identity(name: "ann")] {
                let partition = Partition(base: .origin(origin), group: "\(group)", identity: identity)
                let bucket = JobCounts.Bucket(partition: partition.id, state: .waiting, cause: "")
                counts.add(JobCounts.Total(count: group, size: 10), to: bucket, of: partition)
            }
        }
        let snapshot = QueueSnapshot(
            settings: QueueSettings(), backlogs: Array(counts.backlogs.values), buckets: Array(counts.buckets),
            kept: counts.kept, deliveredSize: 0, slowAttempts: [], running: [:], laneBlockers: [], space: .ample,
            refusals: [])
        var mostAskedAbout = 0
        let summary = BacklogSummary(snapshot) { partitions in
            mostAskedAbout = max(mostAskedAbout, partitions.count)
            var activity = QueueSnapshot.Activity()
            for group in 1...20 where partitions.first?.group == "\(group)" {
                activity.destinations[Destination(origin: origin, group: "\(group)")] = .init(state: .throttled)
            }
            return activity
        }

        let worstFirst = Array((1...20).reversed()) + (471...500).reversed()
        #expect(summary.destinations.best.map(\.destination.group) == worstFirst.map(String.init))
        #expect(summary.destinations.best.map(\.waiting) == worstFirst.map { 2 * $0 })
        #expect(summary.destinations.count == 500 && summary.counts.waiting == 500 * 501 && mostAskedAbout == 2)
        #expect(summary.notOnline[.throttled]?.count == 20 && summary.notOnline[.throttled]?.best.count == 10)
    }
}
