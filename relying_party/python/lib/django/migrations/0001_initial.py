from django.conf import settings
from django.db import migrations, models

USER = settings.AUTH_USER_MODEL


class Migration(migrations.Migration):
    initial = True
    dependencies = (migrations.swappable_dependency(USER),)
    operations = (
        migrations.CreateModel(
            "Key",
            [
                ("id", models.CharField(primary_key=True, max_length=64, serialize=False)),
                ("user", models.ForeignKey(USER, models.CASCADE, related_name="pqsk_keys")),
                ("handle", models.BinaryField()),
                ("data", models.BinaryField()),
                ("added", models.DateTimeField(auto_now_add=True)),
                ("last_used", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            "Ceremony",
            [
                ("id", models.CharField(primary_key=True, max_length=32, serialize=False)),
                ("pending", models.TextField()),
                ("expires", models.FloatField(db_index=True)),
            ],
        ),
    )
