/// What a batch of changes means for the world outside the store. It is acted on only after the commit.
struct Effects: Sendable {
    /// The jobs that were accepted, attempted, removed or changed state, in order.
    var changes: [JobChange] = []
    /// The scopes that have a job to run, and the earliest time that one is due.
    var runnable: [Scope: QueueTime] = [:]
    /// The scopes that have no unfinished job left.
    var emptied: Set<Scope> = []
    /// If set, every scope that is not in it has none left either.
    var liveScopes: Set<Scope.ID>?
    /// The earliest time of each timer that was set.
    var timers: [JobColumns.Timer: QueueTime] = [:]
    /// Whether housekeeping should look at the store soon, whatever the timers say.
    var needsSweep = false
    var unusedBodies: [String] = []
    /// Set if pauses or throttles changed.
    var restraints: Restraints?

    var isEmpty: Bool {
        changes.isEmpty && runnable.isEmpty && timers.isEmpty && !needsSweep && emptied.isEmpty && restraints == nil
    }

    mutating func record(_ old: QueuedJob?, becoming new: QueuedJob?, in store: any JobStore) throws {
        if let old {
            let kept = new?.spooledNames ?? []
            unusedBodies += old.spooledNames.filter { !kept.contains($0) }
            let leftScope = !old.state.hasEnded && (new?.state.hasEnded != false || new?.scope != old.scope)
            if leftScope, try store.tallies().backlogs[old.scope.id]?.unfinished.count ?? 0 == 0 {
                emptied.insert(old.scope)
                runnable[old.scope] = nil
            }
            if new?.size ?? 0 < old.size { needsSweep = true }
        }
        if let job = new ?? old, old?.state != new?.state || old?.attempts != new?.attempts {
            changes.append(
                JobChange(
                    job: job, from: old?.state, wasAttempted: old.map { $0.attempts < job.attempts } ?? false,
                    wasRemoved: new == nil))
        }
        guard let new else { return }
        if !new.state.hasEnded, !emptied.isEmpty { emptied.remove(new.scope) }
        offer(new)
        if let (timer, time) = new.timer { timers[timer] = min(timers[timer] ?? time, time) }
        if new.waits.contains(.startTime) { needsSweep = true }
    }

    /// Tells the worker about a job, if it can be claimed.
    mutating func offer(_ job: QueuedJob) {
        guard job.isRunnable, !job.isClaimed else { return }
        runnable[job.scope] = min(runnable[job.scope] ?? job.due, job.due)
    }
}

/// A committed change to a job. It is a class so that passing it to each observer copies no job.
package final class JobChange: Sendable {
    /// The job as it is now, or as it was if it has been removed.
    package let job: QueuedJob
    /// Nil if it has just been accepted.
    package let from: JobState?
    /// Whether an attempt was spent; it is the last in the job's history.
    package let wasAttempted: Bool
    package let wasRemoved: Bool

    package init(job: QueuedJob, from: JobState?, wasAttempted: Bool, wasRemoved: Bool) {
        (self.job, self.from, self.wasAttempted, self.wasRemoved) = (job, from, wasAttempted, wasRemoved)
    }
}
