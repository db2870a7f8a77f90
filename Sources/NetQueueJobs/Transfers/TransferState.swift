import FoundationEssentials
import NetQueueCore
import NetQueueSystem

// A transfer is a job that goes on from where it stopped: an upload or a download. This file has what is stored for one.

/// How far a transfer has come for good. Its next attempt starts from here, also after a crash.
struct Checkpoint: Equatable, Sendable {
    /// A `DELETE` that makes the server drop an unfinished upload; see ``TransferAttempt/cleanup(deleting:adding:)``.
    struct Cleanup: Equatable, Sendable {
        /// In the text form of a ``JobTarget``.
        var target: String
        var headers: Headers
        /// Whether it goes to another origin than its job, and so without a credential.
        var hasLeftOrigin: Bool
    }

    /// The bytes that need not cross the link again.
    var done = 0
    /// Whatever else the protocol needs to go on, in a record of its own. It is empty before the first save.
    var state = Data()
    /// Queued as a job of its own if this one is cancelled, removed, expired or sent elsewhere.
    var cleanup: Cleanup?
    /// A download's length, once it is known.
    var total: Int?
    /// The spooled body that holds the start of a download.
    var partialBody: String?
    /// What a download counts for against `max_size`.
    var reserved = 0
}

/// The section of a job's record that a transfer has from its first checkpoint until it has nothing left to resume.
struct TransferState: Equatable, Sendable {
    var checkpoint = Checkpoint()
    /// The highest `done` so far. A transfer that has had to start again makes progress only once it passes this.
    var furthest = 0
    /// Bytes a second at the last checkpoint, for the other daemons of a shared store to show.
    var rate = 0
}

extension TransferState {
    init(from reader: inout RecordReader) throws {
        furthest = try reader.int()
        rate = try reader.int()
        checkpoint.done = try reader.int()
        checkpoint.state = try reader.data()
        checkpoint.total = try reader.optionalInt()
        checkpoint.partialBody = try reader.optionalString()
        checkpoint.reserved = try reader.int()
        checkpoint.cleanup = try reader.optionalString().map {
            Checkpoint.Cleanup(target: $0, headers: try reader.headers(), hasLeftOrigin: try reader.bool())
        }
    }

    func write(to writer: inout RecordWriter) {
        writer.write(furthest)
        writer.write(rate)
        writer.write(checkpoint.done)
        writer.write(checkpoint.state)
        writer.write(optional: checkpoint.total)
        writer.write(optional: checkpoint.partialBody)
        writer.write(checkpoint.reserved)
        writer.write(optional: checkpoint.cleanup?.target)
        guard let cleanup = checkpoint.cleanup else { return }
        writer.write(cleanup.headers)
        writer.write(cleanup.hasLeftOrigin)
    }
}

/// The section of a job that the queue made itself, from the ``Checkpoint/cleanup`` of another.
struct CleanupOrigin: Equatable, Sendable {
    var hasLeftOrigin: Bool
}

/// How far a transfer has come, as people and programs are shown it.
package struct JobProgress: Equatable, Sendable {
    /// While it runs, this includes bytes that a lost connection would have to carry again.
    package var done: Int
    /// Nil for a download whose length the server has not given.
    package var total: Int?
    /// Bytes a second, while it runs.
    package var rate: Int?

    package init(done: Int, total: Int?, rate: Int? = nil) {
        self.done = done
        self.total = total
        self.rate = rate
    }

    /// Whole seconds, at the present rate.
    package var secondsLeft: Int? {
        guard let total, let rate, rate > 0 else { return nil }
        return total > done ? (total - done - 1) / rate + 1 : 0
    }
}

extension QueuedJob {
    var checkpoint: Checkpoint? { hasSections ? sections.transfer?.checkpoint : nil }

    /// Whether it is a delivered download, whose response counts against `max_size` for as long as it is kept.
    var keepsDownload: Bool { state == .delivered && options.isDownload }

    /// Whether the queue made it, to drop an unfinished upload at the server.
    package var isCleanup: Bool { hasSections && sections.cleanup != nil }

    /// What the store knows of its progress, or nil if it is not a transfer.
    var storedProgress: JobProgress? {
        guard options.isTransfer else { return nil }
        if state == .delivered {
            let size = options.isDownload ? response?.body.size ?? 0 : body.size
            return JobProgress(done: gaveErrorToCaller ? 0 : size, total: size)
        }
        let stored = sections.transfer ?? TransferState()
        return JobProgress(
            done: stored.checkpoint.done, total: options.isDownload ? stored.checkpoint.total : body.size,
            rate: visibleState == .running && stored.rate > 0 ? stored.rate : nil)
    }
}
