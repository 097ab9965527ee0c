"""The pooled Bradley-Terry fit behind the leaderboard and the audit."""
