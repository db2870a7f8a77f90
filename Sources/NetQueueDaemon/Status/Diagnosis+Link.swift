import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

// The problems of a link that is metered, and of backlogs that drop jobs.
extension Diagnosis {
    var linkProblems: [Problem] {
        let forUnmetered = summary.waitingForLink[.unmeteredOnly] ?? 0
        return (link.overBudget ? [budget] : []) + (forUnmetered > 0 ? [metered(jobs: forUnmetered)] : [])
    }

    private var budget: Problem {
        let count = summary.waitingForLink[.withinBudget] ?? 0
        let period = Duration.seconds(link.periodSeconds).roughText
        let room = link.budgetReturnsAt.map { " in \(Duration.seconds($0.timeIntervalSinceNow + 1).roughText)" } ?? ""
        return Problem(
            "budget",
            "The metered link's budget is used up: \(link.used.asByteSize) of \((link.budget ?? 0).asByteSize) in "
                + "\(period)." + (count > 0 ? " It holds back \(count.counting("job"))." : ""),
            "Only jobs with --metered always and never_queue paths go, until the link is unmetered or the budget has "
                + "room again\(room). To send more, raise budget in \(configurationFile) and reload. To see the link",
            "netqueue link", jobs: count)
    }

    private func metered(jobs count: Int) -> Problem {
        let tooLarge = link.budget == nil ? "" : " A job that does not fit in what is left of the budget waits too."
        return Problem(
            "metered",
            "\(count.counting("job")) \(count == 1 ? "waits" : "wait") for an unmetered link, and this one is metered "
                + "(\(link.reason)).\(tooLarge)",
            "They go by themselves once the link is unmetered. If it costs nothing now", "netqueue link unmetered",
            jobs: count)
    }

    func dropping(_ run: DropRun) -> Problem {
        let name = run.partition.base.name
        let group = run.partition.group.map { " --group \($0.shellWord)" } ?? ""
        return Problem(
            "dropped",
            "\(name) is at max_backlog (\(run.limit.asByteSize)), and has dropped \(run.count.counting("job")).",
            "Raise max_backlog in \(configurationFile) and reload, or let the backlog drain. To see the latest",
            "netqueue list --reason dropped --destination \(name.shellWord)\(group)",
            destination: snapshot.settings.destination(of: run.partition)?.origin.description,
            since: clock.date(of: run.since), jobs: run.count)
    }
}
