import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// Reads the unfinished and failed jobs back and compares them with their checksums, one at a time, so that intake
/// goes on in between.
enum StoreInspection {
    static let rescue =
        "Check the disk. Then save the jobs, to import them into a new state folder: netqueue export > jobs.jsonl"

    /// A very long backlog is checked from its oldest job for this long.
    private static let timeLimit = Duration.seconds(20)
    private static let mostNamed = 10

    static func run(on queue: JobQueue) async throws -> DoctorReport.Check {
        let deadline = ContinuousClock.now + timeLimit
        var filter = JobFilter()
        filter.states = [.waiting, .held, .failed]
        var (checked, damagedCount, damaged) = (0, 0, [JobID]())
        var cursor = Optional(0)
        do {
            while let after = cursor, ContinuousClock.now < deadline {
                let page = try await queue.jobs(matching: filter, after: after, limit: 250)
                for job in page.jobs where try await !isIntact(job, in: queue) {
                    damagedCount += 1
                    if damaged.count < mostNamed { damaged.append(job.id) }
                }
                (checked, cursor) = (checked + page.jobs.count, page.next)
            }
        } catch  where !(error is CancellationError) {
            return unreadable(error)
        }
        let scope = (cursor == nil ? "" : "the oldest ") + checked.counting("job")
        guard damaged.isEmpty else {
            return .failed(
                "store", "checked \(scope), and found \(damagedCount) damaged",
                cure: "Check the disk, and send them again from their source. To drop them: netqueue remove "
                    + damaged.map(\.description).joined(separator: " "))
        }
        let warning = queue.traits.isTransient ? "; it keeps nothing across a restart" : ""
        return .passed("store", "\(queue.traits.backend): checked \(scope), and found no damage" + warning)
    }

    static func unreadable(_ error: any Error) -> DoctorReport.Check {
        .failed("store", "it cannot be read: \(error)", cure: rescue)
    }

    private static func isIntact(_ job: QueuedJob, in queue: JobQueue) async throws -> Bool {
        guard !job.isDamaged else { return false }
        do {
            _ = try await queue.message(.request, of: job.id)
        } catch QueueError.noSuchJob, QueueError.gone {
            // It has been delivered or removed meanwhile.
        } catch is RecordError {
            return false
        }
        return true
    }
}
