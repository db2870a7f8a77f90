import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A moment on a store's own timeline, which never steps and carries on across reboots. Every deadline is one.
package struct QueueTime: Hashable, Comparable, Sendable {
    package var microseconds: Int

    package init(microseconds: Int) { self.microseconds = microseconds }

    package static let distantPast = QueueTime(microseconds: -(1 << 61))
    package static let distantFuture = QueueTime(microseconds: 1 << 61)

    package static func < (left: Self, right: Self) -> Bool { left.microseconds < right.microseconds }
    package static func - (left: Self, right: Self) -> Duration {
        .microseconds(left.microseconds &- right.microseconds)
    }
    package static func - (time: Self, duration: Duration) -> Self { time + (.zero - duration) }

    package static func + (time: Self, duration: Duration) -> Self {
        let (seconds, attoseconds) = duration.components
        return Self(
            microseconds: time.microseconds &+ Int(seconds) &* 1_000_000 &+ Int(attoseconds / 1_000_000_000_000))
    }
}

/// Gives the current ``QueueTime``, as the machine's uptime plus an offset.
package struct QueueClock: Sendable {
    /// Ties the timeline to both of the machine's clocks. One anchor serves every deadline in a store, so a reboot
    /// rewrites none of them.
    package struct Anchor: Equatable, Sendable {
        /// A store renews its anchor with the first write after this long.
        package static let lifetime = Duration.seconds(1)

        var bootID: String
        package var time: QueueTime
        var bootTime: QueueTime
        var wall: Date
    }

    /// A wall clock that reads earlier than 2025, when there was no netqueue, has not been set.
    package static let earliestPlausibleDate = Date(timeIntervalSince1970: 1_735_689_600)

    package let source: any TimeSource
    /// When the machine booted, on the timeline.
    private let bootTime: QueueTime

    /// Makes a clock that reads `time` now.
    package init(_ source: any TimeSource, startingAt time: QueueTime) {
        self.init(source, bootedAt: time - source.uptime)
    }

    /// Makes a clock that reads `time` when the source's uptime is zero.
    package init(_ source: any TimeSource, bootedAt time: QueueTime) {
        self.source = source
        bootTime = time
    }

    /// Resumes from a stored anchor. Within one boot, only uptime counts. After a reboot the wall clock says how long the
    /// machine was off, if it can be believed; otherwise no time has passed, so that nothing expires by mistake.
    package init(_ source: any TimeSource, resuming anchor: Anchor) {
        self.source = source
        if anchor.bootID == source.bootID {
            bootTime = anchor.bootTime
            return
        }
        let isPlausible = min(anchor.wall, source.now) >= Self.earliestPlausibleDate
        let gap = Duration.seconds(isPlausible ? source.now.timeIntervalSince(anchor.wall) : 0)
        bootTime = anchor.time + min(max(gap, Anchor.lifetime), .longest) - source.uptime
    }

    package var now: QueueTime { bootTime + source.uptime }
    package var anchor: Anchor { Anchor(bootID: source.bootID, time: now, bootTime: bootTime, wall: source.now) }

    /// What the wall clock will read at `time`, or did, unless it steps.
    package func date(of time: QueueTime) -> Date { source.now + (time - now).seconds }

    package func sleep(until time: QueueTime) async throws { try await source.sleep(until: time - bootTime) }
}

extension QueueClock.Anchor {
    package init(from reader: inout RecordReader) throws {
        self.init(
            bootID: try reader.string(), time: try reader.time(), bootTime: try reader.time(),
            wall: Date(milliseconds: try reader.int()))
    }

    package func write(to writer: inout RecordWriter) {
        writer.write(bootID)
        writer.write(time.microseconds)
        writer.write(bootTime.microseconds)
        writer.write(wall.milliseconds)
    }
}
