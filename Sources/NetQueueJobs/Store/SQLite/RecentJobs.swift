/// The runnable jobs that were written last, so that claiming them needs neither a read nor decoding.
///
/// A job's slot follows from its sequence number, so a lookup hashes nothing, and a newer job simply takes the slot.
struct RecentJobs {
    private static let slotCount = 256
    private static let largestPayload = 4 << 10

    private var slots = [(job: QueuedJob, request: Payload?)?](repeating: nil, count: slotCount)

    /// Records the new version of a job.
    mutating func update(_ job: QueuedJob) {
        guard job.isRunnable, !job.isClaimed else { return remove(job.id.sequence) }
        slots[Self.slot(of: job.id.sequence)] = (job, take(job.id.sequence)?.request)
    }

    mutating func update(request: Payload?, of sequence: Int) {
        guard holds(sequence) else { return }
        let size = request.map { $0.encodedHeaders.count + $0.inlineBody.count } ?? 0
        slots[Self.slot(of: sequence)]?.request = size <= Self.largestPayload ? request : nil
    }

    /// Removes a job and returns it, with its request unless that was not kept.
    mutating func take(_ sequence: Int) -> (job: QueuedJob, request: Payload?)? {
        holds(sequence) ? exchange(&slots[Self.slot(of: sequence)], with: nil) : nil
    }

    mutating func remove(_ sequence: Int) { _ = take(sequence) }

    private func holds(_ sequence: Int) -> Bool { slots[Self.slot(of: sequence)]?.job.id.sequence == sequence }
    private static func slot(of sequence: Int) -> Int { sequence & (slotCount - 1) }
}
