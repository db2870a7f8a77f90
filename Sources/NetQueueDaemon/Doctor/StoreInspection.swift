import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// Reads the unfinished and failed jobs back and compares them with their checksums and the indexes, in small steps,
/// so that intake goes on in between.
struct StoreInspection {
    typealias Check = DoctorReport.Check

    /// A very long backlog is checked from its oldest job for this long.
    private static let timeLimit = Duration.seconds(20)
    private static let mostNamed = 10

    let queue: JobQueue

    func run() async throws -> Check {
        let deadline = ContinuousClock.now + Self.timeLimit
        var filter = JobFilter()
        filter.states = [.waiting, .held, .failed]
        var (checked, damagedCount, damaged) = (0, 0, [JobID]())
        var cursor = Optional(0)
        do {
            pages: while let after = cursor {
                let page = try await queue.jobs(matching: filter, after: after, limit: 250)
                guard try await queue.hasIndexed(page.jobs) else { return failure("an index has lost some jobs") }
                for job in page.jobs {
                    // One page of large bodies can take far longer than the limit.
                    guard ContinuousClock.now < deadline else { break pages }
                    checked += 1
                    if try await isIntact(job) { continue }
                    damagedCount += 1
                    if damaged.count < Self.mostNamed { damaged.append(job.id) }
                }
                cursor = page.next
            }
        } catch  where !(error is CancellationError) {
            return unreadable(error)
        }
        let extent = (cursor == nil ? "" : "the oldest ") + checked.counting("job")
        guard damaged.isEmpty else {
            let which = damaged.count < damagedCount ? "the first \(damaged.count)" : "them"
            return .failed(
                "store", "checked \(extent), and found \(damagedCount) damaged",
                cure: "Check the disk, and send them again from their source. To drop \(which)",
                command: "netqueue remove " + damaged.map(\.description).joined(separator: " "))
        }
        let warning = queue.traits.isTransient ? "; it keeps nothing across a restart" : ""
        return .passed("store", "\(queue.traits.backend): checked \(extent), and found no damage" + warning)
    }

    func unreadable(_ error: any Error) -> Check { failure("it cannot be read: \(error)") }

    /// A fault of the store as a whole.
    func failure(_ detail: String) -> Check {
        guard queue.traits.peerChanges == nil else {
            return .failed(
                "store", detail,
                cure: "Check the database server, the network, and url in [storage]. Work then resumes by itself.")
        }
        return .failed(
            "store", detail, cure: "Check the disk. Then save the jobs, to import them into a new state folder",
            command: "netqueue export -o jobs.jsonl")
    }

    private func isIntact(_ job: QueuedJob) async throws -> Bool {
        guard !job.isDamaged else { return false }
        do {
            _ = try await queue.message(.request, of: job.id)
        } catch QueueError.noSuchJob, QueueError.gone {
            // It has been delivered or removed meanwhile.
        } catch RecordError.damaged {
            return false
        }
        return true
    }
}
