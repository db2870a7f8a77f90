import NetQueueSystem

/// Looks a job up in each index. SQLite's own integrity check reads the whole file at once, which would stop intake.
enum IndexCheck {
    /// Their columns, first the one that is null for a job which the index leaves out.
    private static let indexes = [
        "jobs_by_key": ["key", "keyspace"], "jobs_unfinished": ["scope"], "jobs_due": ["due", "scope", "rank"],
        "jobs_by_lane": ["lane", "behind"], "jobs_by_tag": ["tag", "keyspace"], "jobs_by_parent": ["parent"],
        "jobs_by_label": ["label"], "jobs_marked": ["mark"], "jobs_timed": ["timer", "timer_time"],
        "jobs_starting": ["starts_at"],
    ]

    private static let absence: String = {
        let tests = indexes.map { name, columns in
            let same = (columns + ["sequence"]).map { "\($0) = job.\($0)" }.joined(separator: " AND ")
            return "job.\(columns[0]) IS NOT NULL AND NOT EXISTS (SELECT 1 FROM jobs INDEXED BY \(name) WHERE \(same))"
        }
        return "SELECT 1 FROM jobs AS job WHERE job.sequence = ? AND (\(tests.joined(separator: " OR ")))"
    }()

    /// Also true of a job that is no longer stored.
    static func finds(_ sequence: Int, in database: SQLiteConnection) throws -> Bool {
        try database.statement(absence).bind(sequence).first { _ in false } ?? true
    }
}
